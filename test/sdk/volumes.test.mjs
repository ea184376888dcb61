import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox, e2b, output, unique } from './fixture.mjs'

const { Volume } = e2b

// volume makes one that is destroyed, after the sandboxes that mount it, when the test ends.
async function volume(t, name = unique()) {
  const made = await Volume.create(name)
  const users = []
  t.after(async () => {
    await Promise.all(users.map((sandbox) => sandbox.kill()))
    await Volume.destroy(made.volumeId)
  })
  const mount = async (path) => users[users.push(await Sandbox.create({ volumeMounts: { [path]: made } })) - 1]
  return [made, mount]
}

test('a volume is made, found, listed and destroyed', async () => {
  const name = `_My_Data-${unique()}`
  const made = await Volume.create(name)
  assert.equal(made.name, name)
  await assert.rejects(Volume.create(name), /exists/)
  await assert.rejects(Volume.create('no/slash'), /letters, digits/)
  assert.equal((await Volume.getInfo(made.volumeId)).token, made.token)
  assert.deepEqual((await Volume.list()).filter((listed) => listed.name === name), [{ volumeId: made.volumeId, name }])
  await made.writeFile('/note', 'kept')
  assert.equal(await (await Volume.connect(made.volumeId)).readFile('/note'), 'kept')

  assert.equal(await Volume.destroy(made.volumeId), true)
  assert.equal(await Volume.destroy(made.volumeId), false)
  await assert.rejects(Volume.getInfo(made.volumeId), /not found/)
  const again = await Volume.create(name)
  assert.deepEqual(await again.list('/'), [])
  await Volume.destroy(again.volumeId)
})

test("a volume's files are written, read, described and removed", async (t) => {
  const [files] = await volume(t)
  const bytes = randomBytes(3 << 20)
  await assert.rejects(files.writeFile('/a/b/big', 'x'), /not found/)
  const written = await files.writeFile('/a/b/big', new Blob([bytes]).stream(), { force: true, mode: 0o600 })
  assert.deepEqual([written.name, written.path, written.type, written.size, written.mode, written.uid], ['big', '/a/b/big', 'file', bytes.length, 0o600, 1000])
  assert.ok(bytes.equals(await files.readFile('a/b/big', { format: 'bytes' })))
  await assert.rejects(files.writeFile('/a/b/big', 'x', { force: false }), /exists/)
  assert.equal((await files.writeFile('/a/b/big', '')).mode, 0o600)
  assert.equal(await files.readFile('/a/b/big'), '')

  assert.equal((await files.makeDir('/a/ü ?&#%', { uid: 7, mode: 0o750 })).type, 'directory')
  await assert.rejects(files.makeDir('/a'), /exists/)
  const paths = async (options) => (await files.list('/', options)).map((entry) => entry.path)
  assert.deepEqual(await paths(), ['/a'])
  assert.deepEqual(await paths({ depth: 3 }), ['/a', '/a/b', '/a/b/big', '/a/ü ?&#%'])
  await files.updateMetadata('/a/ü ?&#%', { gid: 8, mode: 0o1777 })
  const { uid, gid, mode, mtime } = await files.getInfo('/a/ü ?&#%')
  assert.deepEqual([uid, gid, mode], [7, 8, 0o1777])
  assert.ok(mtime >= written.mtime)

  await files.remove('/a')
  assert.equal(await files.exists('/a'), false)
  assert.equal(await files.exists('/'), true)
  await assert.rejects(files.readFile('/a/b/big'), /not found/)
})

test('sandboxes share a volume, which cannot be destroyed under them', async (t) => {
  const [shared, mount] = await volume(t, `Shared_${unique()}`)
  await shared.writeFile('/from-api', 'one')
  const [first, second] = await Promise.all([mount('/data'), mount('/home/user/data')])
  assert.equal(await output(first, 'echo two >> /data/from-api; echo three > /data/from-sandbox; cat /data/from-api'), 'onetwo')
  assert.equal(await output(second, 'cat ~/data/from-sandbox'), 'three')
  assert.equal(await shared.readFile('/from-sandbox'), 'three\n')
  assert.deepEqual((await first.getInfo()).volumeMounts, [{ name: shared.name, path: '/data' }])
  await assert.rejects(Volume.destroy(shared.volumeId), new RegExp(first.sandboxId))
  await assert.rejects(Sandbox.create({ volumeMounts: { '/data': 'missing' } }), /no volume named "missing"/)
})

test('a token opens only its own volume', async (t) => {
  const [[mine], [theirs]] = await Promise.all([volume(t), volume(t)])
  await theirs.writeFile('/secret', 'theirs')
  for (const token of [mine.token, process.env.E2B_API_KEY]) {
    await assert.rejects(theirs.readFile('/secret', { token }))
    await assert.rejects(theirs.remove('/secret', { token }), /token/)
  }
  assert.equal(await theirs.readFile('/secret'), 'theirs')
})
