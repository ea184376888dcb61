import assert from 'node:assert/strict'
import { test } from 'node:test'

import { all, create, e2b, output, testCurrent, unique } from './fixture.mjs'

const { Secret } = e2b

testCurrent('a secret is made, found, updated and destroyed, and never shown', async () => {
  const name = `My_Key-${unique()}`
  const made = await Secret.create(name, 'first-value', { metadata: { team: 'a' } })
  assert.match(made.secretId, /^sec_[0-9a-f]{32}$/)
  assert.deepEqual([made.name, made.version, made.metadata], [name.toLowerCase(), 1, { team: 'a' }])
  assert.ok(Math.abs(made.createdAt - Date.now()) < 600_000)
  await assert.rejects(Secret.create(name.toUpperCase(), 'other'), /already exists/)
  assert.deepEqual(await Secret.getInfo(name), made)
  assert.deepEqual(await Secret.getInfo(made.secretId), made)

  const second = await Secret.update(made.secretId, 'second-value')
  assert.deepEqual({ ...second, updatedAt: made.updatedAt }, { ...made, version: 2 })
  assert.ok(second.updatedAt >= made.updatedAt)
  const third = await Secret.update(name, 'third-value', { metadata: { team: 'b' } })
  assert.deepEqual([third.version, third.metadata], [3, { team: 'b' }])

  assert.deepEqual([await Secret.exists(name), await Secret.destroy(made.secretId)], [true, true])
  assert.deepEqual([await Secret.exists(name), await Secret.destroy(name)], [false, false])
  await assert.rejects(Secret.update(name, 'late'), e2b.SecretNotFoundError)
})

testCurrent('secrets are listed in pages', async (t) => {
  const prefix = unique()
  const names = [1, 2, 3, 4, 5].map((number) => `${prefix}_${number}`)
  for (const name of names) {
    await Secret.create(name, 'value')
    t.after(() => Secret.destroy(name))
  }
  const pages = Secret.list({ limit: 2 })
  const first = await pages.nextItems()
  assert.equal(first.length, 2)
  await Secret.destroy(first[1].name)
  const listed = [...first, ...(await all(pages))].map((secret) => secret.name)
  assert.deepEqual(listed.filter((name) => name.startsWith(prefix)).toSorted(), names)
})

test('a command has the secrets that its sandbox was given', async (t) => {
  const name = `key_${unique()}`
  const send = async (method, path, body) => {
    const reply = await fetch(process.env.E2B_API_URL + path, { method, body: JSON.stringify(body), headers: { 'X-API-Key': process.env.E2B_API_KEY } })
    assert.ok(reply.ok, await reply.text())
  }
  await send('PUT', `/secrets/${name}`, { value: 'given' })
  t.after(() => send('DELETE', `/secrets/${name}`))
  const sandbox = await create(t)
  await send('POST', `/sandboxes/${sandbox.sandboxId}/secrets`, { secretNames: [name] })
  assert.equal(await output(sandbox, `printenv ${name.toUpperCase().replaceAll('-', '_')}`), 'given')
})
