import assert from 'node:assert/strict'
import { test } from 'node:test'

import { begin, call, eventually, open } from './fixture.mjs'

const { sandbox, attempt, run, text, shell } = await open()
const forever = 'import time; print("begun", flush=True); time.sleep(600)'

test('the default contexts are listed from the start', async () => {
  const listed = await sandbox.listCodeContexts()
  assert.deepEqual(listed.map(({ language, cwd }) => `${language} ${cwd}`), ['python /home/user', 'javascript /home/user'])
  await run('shared = 1', { context: listed[0] })
  for (const language of [undefined, 'python', ' Python ', 'python3']) assert.equal(await text('shared', { language }), '1')
})

test('a context is apart, restarts under its id and is removed with its processes', async () => {
  const context = await sandbox.createCodeContext({ cwd: '/tmp' })
  assert.deepEqual([context.language, context.cwd], ['python', '/tmp'])
  assert.deepEqual((await sandbox.listCodeContexts()).at(-1), context)
  await run('own = 2', { context })
  assert.equal((await attempt('own')).error.name, 'NameError')

  await sandbox.restartCodeContext(context)
  const fresh = await attempt('own', { context })
  assert.deepEqual([fresh.error.name, fresh.executionCount, fresh.logs.stderr], ['NameError', 1, []])

  const folders = await shell('ls /run/coppice')
  await run('import subprocess; subprocess.Popen(["sleep", "601"], start_new_session=True)', { context })
  const running = await begin(sandbox, { code: forever, context_id: context.id })
  await sandbox.removeCodeContext(context)
  assert.match((await running.rest()).find((line) => line.type === 'error').value, /restarted or removed/)
  await eventually(async () => assert.equal(await shell('pgrep -x sleep || true'), ''))
  await eventually(async () => assert.notEqual(await shell('ls /run/coppice'), folders))
  for (const use of [() => attempt('1', { context }), () => sandbox.restartCodeContext(context), () => sandbox.removeCodeContext(context)]) {
    await assert.rejects(use, { name: 'NotFoundError' })
  }
})

test('a restart ends the cell that runs', async () => {
  const [context] = await sandbox.listCodeContexts()
  const running = await begin(sandbox, { code: forever })
  await sandbox.restartCodeContext(context)
  assert.equal((await running.rest()).find((line) => line.type === 'error').name, 'ContextRestarting')
  assert.equal(await text('1 + 1'), '2')
})

test('cells take turns, and each gets its own output', async () => {
  const cells = await Promise.all(Array.from({ length: 20 }, (_, i) => run(`import os; print(os.environ["N"]); ${i}`, { envs: { N: `${i}` } })))
  cells.forEach((cell, i) => assert.deepEqual([cell.logs.stdout.join(''), cell.text], [`${i}\n`, `${i}`]))
  assert.equal(new Set(cells.map((cell) => cell.executionCount)).size, cells.length)
})

test('bad requests are refused by name', async () => {
  for (const [route, body, status, message] of [
    ['POST /contexts', { cwd: '/absent' }, 400, /cwd '\/absent' does not exist/],
    ['POST /contexts', { language: 'cobol' }, 404, /no Jupyter kernel/],
    ['POST /execute', { code: '1', language: 'python', context_id: 'a' }, 400, /not both/],
    ['POST /execute', {}, 400, /no code/],
    ['POST /execute', '{', 400, /not a JSON object/],
    ['POST /execute', { code: '1', env_vars: { A: 1 } }, 400, /env_vars.* cannot hold a JSON number/],
    ['POST /execute', { code: '1', env_vars: { 'A=B': '' } }, 400, /cannot name an environment variable/],
    ['POST /execute', { code: '1', language: 'bash', env_vars: { 'A;id': '' } }, 400, /cannot be set in bash/],
    ['POST /execute', { code: '#'.repeat(9 << 20) }, 413, /larger than 8 MiB/],
  ]) {
    const reply = await call(sandbox, route, body)
    assert.match(await reply.text(), message)
    assert.equal(reply.status, status)
  }
})
