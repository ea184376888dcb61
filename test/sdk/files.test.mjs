import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox, create, e2b, eventually, isCurrent, output, share, testCurrent, unique } from './fixture.mjs'

let sandbox, files
share((shared) => ({ files } = sandbox = shared))

async function watch(t, options) {
  const dir = `/home/user/${unique()}`
  const events = []
  await files.makeDir(dir)
  const handle = await files.watchDir(dir, (event) => void events.push(event), options)
  t.after(() => handle.stop())
  const sees = (...wanted) =>
    eventually(() => assert.partialDeepStrictEqual(events.map(({ type, name }) => `${type} ${name}`), wanted))
  return { dir, events, handle, sees, run: (command) => sandbox.commands.run(command, { cwd: dir }) }
}

test('a file comes back in every format', async () => {
  const data = randomBytes(3 << 20)
  assert.partialDeepStrictEqual(await files.write('deep/er/data', new Blob([data])), { name: 'data', path: '/home/user/deep/er/data', type: 'file' })
  assert.ok(data.equals(await files.read('deep/er/data', { format: 'bytes' })))
  for (const format of ['blob', 'stream']) {
    assert.ok(data.equals(await new Response(await files.read('~/deep/er/data', { format })).bytes()), format)
  }
  await files.write('streamed', new Blob([data]).stream())
  await sandbox.commands.run('cmp streamed deep/er/data')
  for (const text of ['é ☃ 🌳\r\n', '']) {
    await files.write('text', text)
    assert.equal(await files.read('text'), text)
  }
})

test('many files with odd names are written at once', async () => {
  const names = ['a b', 'é☃', 'q"uote', "it's", '50%', 'a+b&c=d', 'back\\slash', 'semi;colon', '$(x)']
  const written = await files.writeFiles(names.map((name) => ({ path: `odd/${name}`, data: name })))
  assert.deepEqual(written.map(({ name }) => name), names)
  for (const name of names) assert.equal(await files.read(`odd/${name}`), name)
})

testCurrent('uploads take gzip and metadata', async () => {
  const text = 'squeeze '.repeat(10_000)
  await files.write('packed', text, { gzip: true, metadata: { Origin: 'test' } })
  assert.equal(await files.read('packed', { gzip: true }), text)
  assert.partialDeepStrictEqual(await files.getInfo('packed'), { size: text.length, metadata: { origin: 'test' } })
})

test('files belong to the user who wrote them', async () => {
  await files.write('mine', 'four')
  await files.write('mine', 'root', { user: 'root' })
  const info = await files.getInfo('mine')
  assert.partialDeepStrictEqual(info, {
    name: 'mine', path: '/home/user/mine', type: 'file', size: 4, mode: 0o644, permissions: '-rw-r--r--', owner: 'user', group: 'user',
  })
  assert.equal(Math.floor(info.modifiedTime / 1000), Number(await output(sandbox, 'date -r mine +%s')))
  assert.partialDeepStrictEqual(await files.getInfo('mine', { user: 'root' }), { path: '/root/mine', owner: 'root' })
  await assert.rejects(files.read('mine', { user: 'nemo' }), e2b.AuthenticationError)
})

test('folders are made, listed, renamed and removed', async () => {
  assert.equal(await files.makeDir('tree/a/b'), true)
  assert.equal(await files.makeDir('tree/a'), false)
  await sandbox.commands.run('touch tree/z; ln -s z tree/link')
  const listed = async (depth) => (await files.list('tree', { depth })).map(({ path, type }) => `${type} ${path.slice('/home/user/tree/'.length)}`)
  const link = isCurrent ? 'symlink link' : 'file link'
  assert.deepEqual(await listed(), ['dir a', link, 'file z'])
  assert.deepEqual(await listed(2), ['dir a', 'dir a/b', link, 'file z'])
  assert.equal((await files.getInfo('tree/link')).symlinkTarget, '/home/user/tree/z')
  assert.equal((await files.rename('tree/a', 'tree/new/name')).path, '/home/user/tree/new/name')
  assert.deepEqual([await files.exists('tree/a'), await files.exists('tree/new/name/b')], [false, true])
  await files.remove('tree')
  assert.equal(await files.exists('tree'), false)
})

test('bad paths raise the errors that programs catch', async () => {
  for (const call of [
    () => files.read('missing'), () => files.getInfo('missing'), () => files.list('missing'),
    () => files.rename('missing', 'other'), () => files.watchDir('missing', () => {}),
  ]) {
    await assert.rejects(call, e2b.FileNotFoundError)
  }
  for (const call of [() => files.read('/etc'), () => files.write('/etc', new ArrayBuffer(32 << 20)), () => files.list('/etc/passwd')]) {
    await assert.rejects(call, e2b.InvalidArgumentError)
  }
})

test('a full disk raises NotEnoughSpaceError', async (t) => {
  const cramped = await create(t, 'cramped')
  await assert.rejects(cramped.files.write('big', new Blob([randomBytes(96 << 20)])), e2b.NotEnoughSpaceError)
  assert.equal(await cramped.files.exists('big'), false)
})

test('a watch reports each kind of change until it is stopped', async (t) => {
  const { promise: exited, resolve: onExit } = Promise.withResolvers()
  const { run, sees, handle } = await watch(t, { onExit })
  await run('echo x >a; chmod 600 a; mv a b; rm b')
  await sees('create a', 'write a', 'chmod a', 'rename a', 'create b', 'remove b')
  await handle.stop()
  await exited
})

test('a recursive watch follows new subdirectories', async (t) => {
  const { run, sees } = await watch(t, { recursive: true })
  await run('mkdir -p a/b/c; echo x >a/b/c/early')
  await sees('create a', 'create a/b', 'create a/b/c', 'create a/b/c/early')
  await run('mv a z; echo x >z/b/c/late')
  await sees('create z/b/c/late', 'write z/b/c/late')
})

testCurrent('a watch describes entries on request', async (t) => {
  const { run, sees, events, dir } = await watch(t, { includeEntry: true })
  await run('mkdir a')
  await sees('create a')
  assert.partialDeepStrictEqual(events[0].entry, { path: `${dir}/a`, type: 'dir', owner: 'user' })
})

test('signed URLs upload and download without a key', async (t) => {
  const other = await create(t)
  const path = 'signed/a b+é.txt'
  await other.files.write(path, 'of the other sandbox')
  const form = new FormData()
  form.append('file', new Blob(['by a form']), 'ignored')
  assert.equal((await fetch(await sandbox.uploadUrl(path), { method: 'POST', body: form })).status, 200)
  assert.equal(await (await fetch(await sandbox.downloadUrl(path, { useSignatureExpiration: 600 }))).text(), 'by a form')
  assert.equal(await (await fetch(await other.downloadUrl(path))).text(), 'of the other sandbox')
  const part = await fetch(await sandbox.downloadUrl(path), { headers: { Range: 'bytes=5-' } })
  assert.deepEqual([part.status, await part.text()], [206, 'form'])
  await fetch(await sandbox.uploadUrl(undefined, { user: 'root' }), { method: 'POST', body: form })
  assert.equal((await files.getInfo('/root/ignored')).owner, 'root')
})

test('a signed URL allows only what was signed', async () => {
  await files.write('shared', 'kept')
  const signed = await sandbox.downloadUrl('shared', { useSignatureExpiration: 600 })
  for (const [name, value] of [['path', '/etc/passwd'], ['username', 'root'], ['signature_expiration', '99999999999'], ['signature', '']]) {
    const changed = new URL(signed)
    changed.searchParams.set(name, value)
    assert.equal((await fetch(changed)).status, 401, name)
  }
  assert.equal((await fetch(signed, { method: 'POST', body: 'lost', headers: { 'Content-Type': 'application/octet-stream' } })).status, 401)
  assert.equal(await (await fetch(`${signed}&path=/etc/passwd`)).text(), 'kept')
  const expired = await fetch(await sandbox.downloadUrl('shared', { useSignatureExpiration: -10 }))
  assert.deepEqual(await expired.json(), { code: 401, message: 'signature is already expired' })
  const gone = await Sandbox.create()
  await gone.kill()
  assert.equal((await fetch(await gone.downloadUrl('/etc/passwd'))).status, 401)
})
