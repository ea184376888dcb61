import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Sandbox, all, api, create, e2b, eventually, isCurrent, output, sleep, system, testCurrent, unique } from './fixture.mjs'

const minute = 60_000
const ids = (sandboxes) => sandboxes.map((s) => s.sandboxId)
const endOf = async (sandbox) => (await sandbox.getInfo()).endAt.getTime()

async function assertSetsEnd(sandbox, life, act) {
  const before = Date.now()
  await act()
  const end = await endOf(sandbox)
  assert.ok(before + life - 2 <= end && end <= Date.now() + life, `it ends ${end - before} ms from the call, not ${life}`)
}

test('a new sandbox runs Python', async (t) => {
  const sandbox = await create(t)
  assert.match(await output(sandbox, 'python3 -V'), /^Python 3\./)
  assert.equal(await output(sandbox, 'echo $E2B_SANDBOX $E2B_SANDBOX_ID $E2B_TEMPLATE_ID'), `true ${sandbox.sandboxId} base`)
  assert.equal(await sandbox.isRunning(), true)
})

test('details show what was asked for', async (t) => {
  const metadata = { 'a key': 'c&d=é "☃"', empty: '', on: 'yes' }
  const sandbox = await create(t, 'base', { metadata, timeoutMs: 2 * minute, allowInternetAccess: false })
  const info = await sandbox.getInfo()
  assert.partialDeepStrictEqual(info, {
    sandboxId: sandbox.sandboxId, templateId: 'base', name: 'base', state: 'running', memoryMB: 512,
    metadata, allowInternetAccess: false, lifecycle: { onTimeout: 'kill', autoResume: false },
  })
  assert.ok(info.cpuCount >= 1)
  assert.equal(info.endAt - info.startedAt, 2 * minute)
  assert.deepEqual(await Sandbox.getInfo(sandbox.sandboxId), info)
  assert.equal((await Sandbox.getFullInfo(sandbox.sandboxId)).sandboxDomain, process.env.E2B_DOMAIN)
})

test('details hold the address that the sandbox has', async (t) => {
  const sandbox = await create(t)
  const { sandboxIP } = await api(`/sandboxes/${sandbox.sandboxId}`)
  assert.ok((await output(sandbox, system.addresses)).split(' ').includes(sandboxIP), sandboxIP)
})

test('variables reach commands as text', async (t) => {
  const envs = { PLAIN: 'a b', TRICKY: `$(touch /tmp/ran) 'x' "y" \\ é\nnext`, EMPTY: '' }
  const sandbox = await create(t, { envs })
  const seen = JSON.parse(await output(sandbox, `python3 -c 'import json, os; print(json.dumps(dict(os.environ)))'`))
  assert.partialDeepStrictEqual(seen, envs)
  assert.equal(await sandbox.files.exists('/tmp/ran'), false)
})

test('connect reaches the same files and commands', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.write('note', 'kept')
  const again = await Sandbox.connect(sandbox.sandboxId)
  assert.equal(await output(again, 'cat note'), 'kept')
})

test('connect lengthens a life and never shortens it', async (t) => {
  const sandbox = await create(t, { timeoutMs: 60 * minute })
  const end = await endOf(sandbox)
  await Sandbox.connect(sandbox.sandboxId)
  await sandbox.connect({ timeoutMs: 1000 })
  assert.equal(await endOf(sandbox), end)
  const lives = [90, 120, 70, 100].map((minutes) => minutes * minute)
  await assertSetsEnd(sandbox, 120 * minute, () => Promise.all(lives.map((timeoutMs) => sandbox.connect({ timeoutMs }))))
})

test('setTimeout moves the end either way', async (t) => {
  const sandbox = await create(t)
  await assertSetsEnd(sandbox, 60 * minute, () => sandbox.setTimeout(60 * minute))
  await assertSetsEnd(sandbox, minute, () => Sandbox.setTimeout(sandbox.sandboxId, minute))
})

test('a sandbox ends at its timeout', async (t) => {
  const sandbox = await create(t)
  const command = await sandbox.commands.run('sleep 1000', { background: true })
  const before = Date.now()
  await sandbox.setTimeout(1000)
  await assert.rejects(command.wait(), isCurrent ? e2b.SandboxNotRunningError : e2b.SandboxError)
  assert.ok(Date.now() - before >= 998, 'it ended early')
  assert.equal(await sandbox.isRunning(), false)
  await assert.rejects(sandbox.connect(), e2b.SandboxNotFoundError)
})

test('a killed sandbox is gone for every call', async () => {
  const metadata = { run: unique() }
  const sandbox = await Sandbox.create({ metadata })
  const command = await sandbox.commands.run('sleep 1000', { background: true })
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
  assert.equal(await sandbox.isRunning(), false)
  assert.deepEqual(await all(Sandbox.list({ query: { metadata } })), [])
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false)
  await sandbox.kill()
  await assert.rejects(command.wait(), isCurrent ? e2b.SandboxNotRunningError : e2b.SandboxError)
  for (const call of [() => sandbox.getInfo(), () => sandbox.setTimeout(minute), () => Sandbox.connect(sandbox.sandboxId)]) {
    await assert.rejects(call, e2b.SandboxNotFoundError)
  }
  await assert.rejects(sandbox.getMetrics(), /not found/)
  await assert.rejects(sandbox.files.read('/etc/passwd'), e2b.TimeoutError)
  await assert.rejects(sandbox.commands.run('true'), isCurrent ? e2b.SandboxNotRunningError : e2b.SandboxNotFoundError)
})

test('list filters by metadata and state', async (t) => {
  const run = unique()
  const odd = { 'a b&c': 'd=e%20f+g/é' }
  const first = await create(t, { metadata: { run, ...odd } })
  const second = await create(t, { metadata: { run, 'a b&c': 'other' } })
  const found = async (query) => ids(await all(Sandbox.list({ query })))
  assert.deepEqual(await found({ metadata: { run } }), ids([second, first]))
  assert.deepEqual(await found({ metadata: { run, ...odd } }), ids([first]))
  assert.deepEqual(await found({ metadata: { run, absent: '' } }), [])
  assert.deepEqual(await found({ metadata: { run }, state: ['running', 'paused'] }), ids([second, first]))
  assert.deepEqual(await found({ metadata: { run }, state: ['paused'] }), [])
})

testCurrent('list filters by template and start, in either order', async (t) => {
  const metadata = { run: unique() }
  const first = await create(t, { metadata })
  await sleep(5)
  const startedAfter = new Date()
  const second = await create(t, { metadata })
  const found = async (query, order) => ids(await all(Sandbox.list({ query: { metadata, ...query }, order })))
  assert.deepEqual(await found({ template: 'base' }, 'asc'), ids([first, second]))
  assert.deepEqual(await found({ template: 'other' }), [])
  assert.deepEqual(await found({ startedAfter }), ids([second]))
})

test('paging skips nothing while sandboxes come and go', async (t) => {
  const metadata = { run: unique() }
  const made = []
  for (let i = 0; i < 5; i++) made.unshift(await create(t, { metadata }))
  const pages = Sandbox.list({ query: { metadata }, limit: 2 })
  assert.deepEqual(ids(await pages.nextItems()), ids(made.slice(0, 2)))
  await made[1].kill()
  await create(t, { metadata })
  assert.deepEqual(ids(await all(Sandbox.list({ query: { metadata }, nextToken: pages.nextToken }))), ids(made.slice(2)))
  assert.deepEqual(ids(await pages.nextItems()), ids(made.slice(2, 4)))
  assert.deepEqual(ids(await pages.nextItems()), ids(made.slice(4)))
  assert.equal(pages.hasNext, false)
})

test('metrics follow what the sandbox uses', async (t) => {
  const sandbox = await create(t)
  const size = 64 << 20
  const idle = (await sandbox.getMetrics()).at(-1)
  assert.equal(idle.memTotal, 512 << 20)
  assert.ok(idle.memUsed < size && idle.diskUsed < size / 4 && idle.diskTotal > size, JSON.stringify(idle))
  await sandbox.commands.run(`head -c ${size / 2} /dev/urandom >data; sync data`)
  await sandbox.commands.run(`python3 -c 'held = b"x" * ${size}\nwhile True: pass'`, { background: true })
  await eventually(async () => {
    const busy = (await Sandbox.getMetrics(sandbox.sandboxId)).at(-1)
    assert.ok(busy.memUsed >= size && busy.diskUsed >= size / 4 && busy.cpuUsedPct > 0, JSON.stringify(busy))
  })
  if (isCurrent) assert.deepEqual(await sandbox.getMetrics({ start: new Date(1000), end: new Date(2000) }), [])
})

testCurrent('a repeated idempotency key gives the first sandbox', async (t) => {
  const idempotencyKey = unique()
  const first = await create(t, { idempotencyKey })
  assert.equal((await create(t, { idempotencyKey })).sandboxId, first.sandboxId)
  await assert.rejects(Sandbox.create({ idempotencyKey, envs: { A: 'b' } }), /different request/)
})

testCurrent('a client object carries its own key', async () => {
  await assert.rejects(new e2b.E2B({ apiKey: 'e2b_00' }).Sandbox.create(), e2b.AuthenticationError)
})

test('sandboxes made at once are all apart', async (t) => {
  const sandboxes = await Promise.all(Array.from({ length: 10 }, (_, n) => create(t, { envs: { N: `${n}` } })))
  await Promise.all(sandboxes.map((sandbox) => sandbox.commands.run('echo $N >>/tmp/n')))
  assert.deepEqual(await Promise.all(sandboxes.map((sandbox) => output(sandbox, 'cat /tmp/n'))), [...'0123456789'])
})
