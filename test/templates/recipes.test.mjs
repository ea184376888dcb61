import assert from 'node:assert/strict'
import { createHash, randomBytes } from 'node:crypto'
import { test } from 'node:test'
import { gzipSync } from 'node:zlib'
import { Template, api, build, create, e2b, folder, newName, testCurrent, unique, within } from './fixture.mjs'

test('files are copied, moved and linked as the recipe says', async () => {
  const archive = gzipSync(randomBytes(300_000))
  const fileContextPath = folder({ 'data.tar.gz': archive, 'a.txt': 'a', 'b.txt': 'b', 'é dir/deep/c': 'c', 'é dir/ignored': '', '.dockerignore': '**/ignored' })
  const name = newName()
  await build(
    Template({ fileContextPath })
      .fromBaseImage()
      .copy('data.tar.gz', '/opt/', { user: 'root', mode: 0o604 })
      .makeDir('out')
      .copyItems([{ src: '*.txt', dest: 'out/' }, { src: 'é dir', dest: 'out' }])
      .rename('out/a.txt', 'out/moved')
      .remove('out/b.txt')
      .makeSymlink('deep/c', 'out/link')
      .runCmd(['git init -q --bare /tmp/origin'])
      .gitClone('/tmp/origin', 'clone'),
    name,
  )
  const described = `python3 -c 'import hashlib, os; p = "/opt/data.tar.gz"; s = os.stat(p); print(s.st_uid, oct(s.st_mode), hashlib.sha256(open(p, "rb").read()).hexdigest())'`
  assert.equal(
    await within(name, `${described}; echo out/* clone/.git/HEAD $(cat out/moved out/link)`),
    `0 0o100604 ${createHash('sha256').update(archive).digest('hex')}\nout/deep out/link out/moved clone/.git/HEAD ac`,
  )
})

test('steps and uploads are cached until skipCache says otherwise', async () => {
  const name = newName()
  const fileContextPath = folder({ note: unique() })
  const stamp = (file) => `python3 -c 'import uuid; print(uuid.uuid4())' > ${file}`
  const start = (options) => Template({ fileContextPath }).fromBaseImage().copy('note', 'note', options).runCmd(stamp('first'))
  async function stamps(recipe, options) {
    const { log } = await build(recipe.runCmd(stamp('second')), name, options)
    return [...(await within(name, 'cat first second')).split('\n'), log.some((line) => line.startsWith('Uploaded'))]
  }
  const same = (a, b) => [a[0] === b[0], a[1] === b[1], b[2]]

  const first = await stamps(start())
  assert.equal(first[2], true)
  assert.deepEqual(same(first, await stamps(start())), [true, true, false])
  assert.deepEqual(same(first, await stamps(start().skipCache())), [true, false, false])
  const forced = await stamps(start(), { skipCache: true })
  assert.deepEqual(same(first, forced), [false, false, false])
  assert.deepEqual(same(forced, await stamps(start({ forceUpload: true }))), [false, false, true])
})

test('a failed build shows its output and leaves the last good one serving', async () => {
  const [parent, name] = [newName(), newName()]
  await build(Template().fromBaseImage().setUser('root').setEnvs({ FROM: 'parent' }), parent)
  const good = await build(Template().fromTemplate(parent), name)
  const failing = Template().fromTemplate(parent).setEnvs({ FROM: 'failed' }).runCmd('echo no-$((2+2)) >&2; exit 7')
  await assert.rejects(Template.build(failing, name), (error) => error instanceof e2b.BuildError && /no-4/.test(error.message))

  const [latest] = await api(`/templates/builds?template=${name}`)
  const { status, reason } = await Template.getBuildStatus({ templateId: name, buildId: latest.id })
  assert.deepEqual([status, reason.step], ['error', '2'])
  assert.deepEqual((await Template.getTags(name)).map(({ buildId }) => buildId), [good.buildId])
  assert.equal(await within(parent, 'id -un'), 'root')
  assert.equal(await within(name, 'echo $FROM $(id -un)'), 'parent user')
})

test('a template keeps the build of its source that it was made from', async () => {
  const [parent, name] = [newName(), newName()]
  const version = (text) => Template().fromBaseImage().setEnvs({ VERSION: text })
  await build(version('one'), `${parent}:v1`)
  await build(version('two'), parent)
  await build(Template().fromTemplate(`${parent}:v1`), name)
  await build(version('three'), `${parent}:v1`)
  assert.deepEqual([await within(name, 'echo $VERSION'), await within(parent, 'echo $VERSION')], ['one', 'two'])
})

test('a Dockerfile is built as root, and its sandboxes run as user', async () => {
  const name = newName()
  await build(Template({ fileContextPath: folder({ note: 'n' }) }).fromDockerfile('FROM e2bdev/base\nENV A=b\nCOPY note /opt/note\nRUN id -un >> /opt/note'), name)
  assert.equal(await within(name, 'echo $(cat /opt/note) $A $(id -un) $PWD'), 'nroot b user /home/user')
})

test('each kind of ready command holds a sandbox back until it passes', async () => {
  const start = 'sleep 1; touch /tmp/up; exec python3 -m http.server 8000'
  const checks = [e2b.waitForFile('/tmp/up'), e2b.waitForProcess('python3'), e2b.waitForTimeout(3000)]
  // The SDK's check for a port uses Linux's ss.
  if (process.platform === 'linux') checks.push(e2b.waitForPort(8000))
  for (const ready of checks) {
    const name = newName()
    await build(Template().fromBaseImage().setStartCmd(start, ready), name)
    assert.equal(await within(name, 'ls /tmp/up'), '/tmp/up', ready.getCmd())
  }
  const readyOnly = newName()
  await build(Template().fromBaseImage().setReadyCmd('touch /tmp/asked'), readyOnly)
  assert.equal(await within(readyOnly, 'ls /tmp/asked'), '/tmp/asked')
  await assert.rejects(Template.build(Template().fromBaseImage().setStartCmd('echo gave-$((1+1)); exit 1', 'false'), newName()), /gave-2/)
})

test('a built-in can be tagged, and named by the id that it is listed with', async (t) => {
  const tag = `t${unique().slice(0, 8)}`
  const { buildId } = await Template.assignTags('base', tag)
  for (const reference of [`base:${tag}`, `base:${buildId}`]) {
    assert.equal((await (await create(t, reference)).getInfo()).templateId, 'base')
  }
  await Template.removeTags('base', tag)
})

testCurrent('minFreeDiskMb raises the disk limit and never lowers it', async () => {
  const name = newName()
  for (const [minFreeDiskMb, want] of [[512, 4096], [6000, 6000], [0, 6000]]) {
    await build(Template().fromBaseImage(), name, { minFreeDiskMb })
    assert.equal((await api(`/templates/${name}`)).diskSizeMB, want)
  }
})
