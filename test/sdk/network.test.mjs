// What the SDKs send and read of a sandbox's network. test/edge sends the packets.
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox, all, api, create, e2b, testCurrent, unique } from './fixture.mjs'

const { ALL_TRAFFIC } = e2b
const labelsOf = async (sandbox) => (await api(`/sandboxes/${sandbox.sandboxId}`)).labels
const inject = (headers) => [{ transform: { headers } }]

test('details show the network that was asked for', async (t) => {
  const network = { allowOut: ['192.0.2.1', '*.app.test'], denyOut: [ALL_TRAFFIC], allowPublicTraffic: false, maskRequestHost: 'localhost:${PORT}' }
  const sandbox = await create(t, { network })
  assert.partialDeepStrictEqual((await sandbox.getInfo()).network, network)
})

testCurrent('details hold no credential', async (t) => {
  const reference = `Bearer ${e2b.Secret.fill('token')}`
  const sandbox = await create(t, {
    network: {
      rules: { 'app.test': inject({ Authorization: reference, 'X-Key': 'sesame', 'X-Mixed': `sesame ${reference}` }), 'plain.test': [] },
      egressProxy: { address: 'proxy.test:1080', username: 'me', password: 'sesame', tls: { serverName: 'socks.test' } },
      dnsServers: ['192.0.2.53'],
      httpsPorts: [8443],
    },
  })
  assert.partialDeepStrictEqual((await sandbox.getInfo()).network, {
    rules: { 'app.test': inject({ Authorization: reference, 'X-Key': '[hidden]', 'X-Mixed': '[hidden]' }), 'plain.test': [] },
    egressProxy: { address: 'proxy.test:1080', username: 'me', tls: { serverName: 'socks.test' } },
    dnsServers: ['192.0.2.53'],
    httpsPorts: [8443],
    allowPublicTraffic: true,
  })
  assert.doesNotMatch(JSON.stringify([await api(`/sandboxes/${sandbox.sandboxId}`), await api('/v2/sandboxes')]), /sesame/)
})

testCurrent('an update replaces the outbound rules and keeps the inbound ones', async (t) => {
  const inbound = { allowPublicTraffic: false, maskRequestHost: 'app.test', httpsPorts: [8443] }
  const sandbox = await create(t, { allowInternetAccess: false, network: { allowOut: ['192.0.2.1'], rules: { 'app.test': inject({ A: 'b' }) }, ...inbound } })
  const shown = async () => {
    const { allowInternetAccess, network } = await api(`/sandboxes/${sandbox.sandboxId}`)
    return { allowInternetAccess, ...network }
  }
  await sandbox.updateNetwork({ denyOut: ['192.0.2.0/24'] })
  assert.deepEqual(await shown(), { allowInternetAccess: true, denyOut: ['192.0.2.0/24'], ...inbound })
  await sandbox.pause()
  await Sandbox.updateNetwork(sandbox.sandboxId, { allowInternetAccess: false })
  assert.deepEqual(await shown(), { allowInternetAccess: false, ...inbound })
  assert.equal((await sandbox.getInfo()).state, 'paused')
  await sandbox.kill()
  await assert.rejects(sandbox.updateNetwork({}), e2b.SandboxNotFoundError)
})

testCurrent('a malformed rule is refused as it was spelt, and the old rules stay', async (t) => {
  const sandbox = await create(t, { network: { denyOut: ['192.0.2.1'] } })
  const { network: before } = await sandbox.getInfo()
  const metadata = { run: unique() }
  for (const [network, field] of [
    [{ allowOut: ['192.0.2.1', '192.0.2.300'] }, 'allowOut[1]'],
    [{ allowOut: ['https://app.test/'], denyOut: [ALL_TRAFFIC] }, 'allowOut[0]'],
    [{ allowOut: ['app.test'] }, 'allowOut'],
    [{ denyOut: ['app.test'] }, 'denyOut[0]'],
    [{ dnsServers: ['dns.test'] }, 'dnsServers[0]'],
    [{ egressProxy: { address: 'no port' } }, 'egressProxy.address'],
    [{ rules: { 'a.test': [], 'b c': inject({ A: 'b' }) } }, 'rules["b c"]'],
    [{ rules: { 'app.test': inject({ A: 'b\r\nHost: c' }) } }, 'rules["app.test"][0].transform.headers'],
    [{ rules: { 'app.test': [...inject({ A: 'b' }), ...inject({ C: 'd' })] } }, 'rules["app.test"]'],
  ]) {
    const names = (text) => (error) => {
      assert.ok(error.message.includes(`400: ${text}`) && !error.message.includes('spec.'), `${text} is not what this names: ${error.message}`)
      return true
    }
    await assert.rejects(sandbox.updateNetwork(network), names(field))
    await assert.rejects(Sandbox.create({ network, metadata }), names(`network.${field}`))
  }
  assert.deepEqual((await sandbox.getInfo()).network, before)
  assert.deepEqual(await all(Sandbox.list({ query: { metadata } })), [])
})

test('metadata that can be a label is one, unless its name is reserved', async (t) => {
  const labels = { team: 'a', 'example.org/tier': 'web' }
  const metadata = { ...labels, note: 'free text', 'a key': 'b', 'coppice.dev/schedule': 'nightly', 'kubernetes.io/os': 'linux' }
  const sandbox = await create(t, { metadata })
  assert.deepEqual(await labelsOf(sandbox), labels)
  assert.deepEqual((await sandbox.getInfo()).metadata, metadata)
})

testCurrent("a fork shows its source's rules until an update drops them", async (t) => {
  const network = { allowOut: ['192.0.2.1'], denyOut: [ALL_TRAFFIC], rules: { 'app.test': inject({ A: 'b' }) }, httpsPorts: [8443] }
  const source = await create(t, { network })
  const [fork] = await source.fork()
  t.after(() => fork.kill())
  assert.deepEqual((await fork.getInfo()).network, (await source.getInfo()).network)
  await fork.updateNetwork({})
  assert.deepEqual((await api(`/sandboxes/${fork.sandboxId}`)).network, { allowPublicTraffic: true, httpsPorts: [8443] })
})
