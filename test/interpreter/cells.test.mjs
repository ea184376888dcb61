import assert from 'node:assert/strict'
import { test } from 'node:test'

import { awkward, open } from './fixture.mjs'

const { sandbox, attempt, run, text, stdout } = await open({ envs: { AWKWARD: awkward }, allowInternetAccess: false })

test('state persists, and cells are counted', async () => {
  assert.equal((await run('x = 20')).executionCount, 1)
  const second = await run('import sys; print("hello"); print("oops", file=sys.stderr); x + 22')
  assert.deepEqual([second.executionCount, second.text, second.logs.stdout.join(''), second.logs.stderr.join('')], [2, '42', 'hello\n', 'oops\n'])
  assert.equal(await text('"a"'), 'a')
  assert.deepEqual(await sandbox.commands.list(), [])
})

test('output arrives while its cell runs', async () => {
  const code = 'import os, time\nprint("waiting", flush=True)\nwhile not os.path.exists("go"): time.sleep(0.01)\n"done"'
  assert.equal(await text(code, { onStdout: () => sandbox.files.write('go', '') }), 'done')
})

test('characters survive any split of the reply', async () => {
  assert.equal(await stdout('print("é🌳" * 50_000, end="")'), 'é🌳'.repeat(50_000))
})

test('results keep their formats', async () => {
  const bundle = { 'text/html': '<b>', 'image/png': 'AAAA\nBBBB\n', 'application/json': { a: [1] }, 'text/csv': 'a,b' }
  const [shown, main] = (await run(`display(${JSON.stringify(bundle)}, raw=True); 7`)).results
  assert.deepEqual([shown.isMainResult, shown.html, shown.png, shown.json, shown.raw.extra], [false, '<b>', 'AAAABBBB', { a: [1] }, { 'text/csv': 'a,b' }])
  assert.deepEqual([main.isMainResult, main.text], [true, '7'])
})

test('an error has its traceback, and input is refused', async () => {
  const { error } = await attempt('def inner(): return 1 / 0\ninner()')
  assert.deepEqual([error.name, error.value], ['ZeroDivisionError', 'division by zero'])
  assert.match(error.traceback, /def inner/)
  assert.equal((await attempt('input()')).error.name, 'StdinNotImplementedError')
})

test("a cell's variables lie over the sandbox's, for that cell", async () => {
  const show = 'import os; print(os.environ["AWKWARD"], os.getenv("MINE"), end="")'
  assert.equal(await stdout(show, { envs: { AWKWARD: '', MINE: awkward } }), ` ${awkward}`)
  assert.equal(await stdout(show), `${awkward} None`)
})

test('a cell that times out is interrupted, and state is kept', async () => {
  await run('kept = 5')
  await assert.rejects(attempt('while True: pass', { timeoutMs: 200 }), { name: 'TimeoutError' })
  assert.equal(await text('kept'), '5')
})

test('a missing language or context is named', async () => {
  await assert.rejects(attempt('1', { language: 'cobol' }), { name: 'NotFoundError', message: /no Jupyter kernel for "cobol".*python3 \(python\)/ })
  await assert.rejects(attempt('1', { context: { id: 'none' } }), { name: 'NotFoundError', message: /context "none" was not found/ })
})
