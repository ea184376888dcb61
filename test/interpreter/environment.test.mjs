import assert from 'node:assert/strict'
import { test } from 'node:test'

import { awkward, open } from './fixture.mjs'

const { sandbox, attempt, run, stdout, shell } = await open({ envs: { SHARED: awkward } })
const cwd = `/home/user/it's a "dir"\n$HOME \\ é`
await sandbox.files.makeDir(cwd)

const node = {
  show: 'console.log([process.cwd(), process.env.SHARED, process.env.MINE ?? "unset"].join("|"))',
  change: 'process.env.SHARED = "changed"',
}
const languages = {
  python: {
    show: 'import os as o; print(o.getcwd(), o.environ["SHARED"], o.getenv("MINE", "unset"), sep="|")',
    change: 'o.environ["SHARED"] = "changed"; os = sys = exec = getattr = None',
  },
  js: node,
  ts: node,
  bash: { show: 'printf "%s|%s|%s\\n" "$PWD" "$SHARED" "${MINE-unset}"', change: 'export SHARED=changed; set -u' },
}

for (const [language, { show, change }] of Object.entries(languages)) {
  test(`${language} gets any folder and any value`, async () => {
    const context = await sandbox.createCodeContext({ language, cwd })
    assert.equal(await stdout(show, { context }), `${cwd}|${awkward}|unset\n`)
    const long = awkward.repeat(500)
    assert.equal(await stdout(show, { context, envs: { SHARED: '', MINE: long } }), `${cwd}||${long}\n`)
    assert.equal(await stdout(show, { context }), `${cwd}|${awkward}|unset\n`)

    await run(change, { context })
    assert.ok((await attempt('nothing_by_this_name', { context, envs: { SHARED: 'lent', MINE: 'lent' } })).error)
    assert.equal(await stdout(`\ufeff${show}\r\n\r\n`, { context }), `${cwd}|changed|unset\n`)
    await sandbox.removeCodeContext(context)
  })
}

test("another user cannot reach a kernel's sockets", async () => {
  await run('1')
  assert.match(await shell('ls -ld /run/coppice/kernel-*'), /^drwx-----[-T] +\d+ user /)
  assert.match(await shell('cat /run/coppice/kernel-*/connection.json'), /"transport": ?"ipc"/)
  await assert.rejects(shell('ls /run/coppice/kernel-*/', { user: 'nobody' }), ({ stderr }) => /Permission denied/.test(stderr))
})
