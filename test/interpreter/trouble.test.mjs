import assert from 'node:assert/strict'
import { test } from 'node:test'

import { Sandbox, begin, call, eventually, open } from './fixture.mjs'

const { sandbox, attempt, run, text, shell } = await open()
const printed = (lines) => lines.filter((line) => line.type === 'stdout').map((line) => line.text).join('')

test('a kernel that dies in a cell is reported and restarted', async () => {
  await run('lost = 1')
  const { error, logs } = await attempt('import os, time; print("last words", flush=True); time.sleep(0.5); os._exit(3)')
  assert.deepEqual([error.name, logs.stdout.join('')], ['ContextRestarting', 'last words\n'])
  assert.match(error.value, /exit status 3/)
  const next = await attempt('lost')
  assert.deepEqual([next.error.name, next.executionCount, next.logs.stderr], ['NameError', 1, []])
})

test('a kernel that dies between cells is reported once', async () => {
  const pid = await text('import os; os.getpid()')
  await shell(`kill -9 ${pid}; while kill -0 ${pid}; do sleep 0.05; done`)
  assert.match((await run('1')).logs.stderr.join(), /before this cell, the kernel ended with signal: killed/)
  assert.deepEqual((await run('1')).logs.stderr, [])
})

test("an abandoned cell's variables are taken back, and one abandoned in the queue never runs", async () => {
  const running = await begin(sandbox, { code: 'import os, time; queued = False; print(1, flush=True); time.sleep(600)', env_vars: { LENT: '1' } })
  const client = new AbortController()
  await call(sandbox, 'POST /execute', { code: 'queued = True' }, {}, client.signal)
  client.abort()
  await running.until('keepalive')
  running.leave()
  assert.equal(await text('os.getenv("LENT"), queued'), '(None, False)')
})

const catching = (times) => `
import time
for _ in range(${times}):
    try:
        print("begun", flush=True)
        time.sleep(600)
    except KeyboardInterrupt:
        pass`

test('an interrupt is repeated', async () => {
  await run('kept = 1')
  ;(await begin(sandbox, { code: catching(2) })).leave()
  assert.equal(await text('kept'), '1')
})

test('a cell that cannot be interrupted gives way to the next', async () => {
  ;(await begin(sandbox, { code: catching(1000) })).leave()
  const next = await run('1')
  assert.match(next.logs.stderr.join(), /cannot be interrupted.*lost its state/)
})

test('a client that does not read holds the kernel back, and loses nothing', async () => {
  const [pid, count] = [await text('import os; os.getpid()'), 4000]
  const running = await begin(sandbox, { code: `for i in range(${count}): print(str(i).ljust(8000), flush=True)` })
  await eventually(async () => assert.match(await shell(`for i in 1 2 3 4 5; do ps -o stat= -p ${pid}; sleep 0.3; done`), /^(T.*\n){5}$/))
  assert.deepEqual(printed(await running.rest()).trim().split(/\s+/).map(Number), [...Array(count).keys()])
})

test('a stopped kernel runs again when its client leaves', async () => {
  const pid = await text('import os; os.getpid()')
  const running = await begin(sandbox, { code: 'for i in range(20_000): print("x" * 8000, flush=True)' })
  await eventually(async () => assert.match(await shell(`ps -o stat= -p ${pid}`), /^T/))
  running.leave()
  assert.equal(await text('os.getpid()'), pid)
})

test('an output past the limit is left out, and says so', async () => {
  const { results, logs } = await run('display({"text/html": "x" * (65 << 20)}, raw=True); "after"')
  assert.deepEqual(results.map((result) => result.text), ['after'])
  assert.match(logs.stderr.join(), /an output of 65 MiB was left out/)
})

test('a pause keeps state, and a cell that is running', async () => {
  const running = await begin(sandbox, { code: 'import os, time\nbefore = 9\nprint("begun", flush=True)\nwhile not os.path.exists("go"): time.sleep(0.01)\nprint("ended")' })
  await sandbox.pause()
  await running.until('keepalive')
  await Sandbox.connect(sandbox.sandboxId, { timeoutMs: 600_000 })
  await sandbox.files.write('go', '')
  assert.equal(printed(await running.rest()), 'begun\nended\n')
  assert.equal(await text('before'), '9')
})

test('a cell resumes a sandbox that traffic may wake', async () => {
  const sleeper = await open({ lifecycle: { onTimeout: 'pause', autoResume: true } })
  await sleeper.run('before = 8')
  await sleeper.sandbox.setTimeout(1000)
  await eventually(async () => assert.equal((await sleeper.sandbox.getInfo()).state, 'paused'))
  assert.equal(await sleeper.text('before'), '8')
})

test("a sandbox's death ends its cell", async () => {
  const doomed = await open()
  await assert.rejects(doomed.attempt('import time; print(1, flush=True); time.sleep(600)', { onStdout: () => doomed.sandbox.kill() }), /sandbox was killed/)
})
