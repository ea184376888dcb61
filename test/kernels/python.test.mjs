import assert from 'node:assert/strict'
import { test } from 'node:test'

import { cells, open } from './fixture.mjs'

const sandbox = await open()
const { attempt, run, text, stdout } = cells(sandbox, 'python')
const result = async (code) => (await run(code)).results[0]

test('the kernel starts without the heavy libraries, and hides none', async () => {
  assert.equal(await text(`import sys; [name for name in ("numpy", "pandas", "matplotlib", "debugpy", "jedi") if name in sys.modules]`), '[]')
  await run('import jedi, jupyter_client')
})

test("it is IPython, and finds the user's modules without being shadowed by them", async () => {
  await sandbox.files.write([{ path: '/tmp/own/zmq.py', data: 'raise SystemExit' }, { path: '/tmp/own/mine.py', data: 'value = 7' }])
  const context = await sandbox.createCodeContext({ cwd: '/tmp/own' })
  assert.equal((await sandbox.runCode('import mine; mine.value', { context })).text, '7')
  await sandbox.removeCodeContext(context)
  assert.equal((await stdout('!echo hi')).trim(), 'hi')
  assert.equal(await text('import asyncio; await asyncio.sleep(0, 5)'), '5')
})

test('dicts and lists are JSON, unless they hold what JSON cannot', async () => {
  const { json } = await result(`import datetime, numpy as np
{"n": np.int64(1), 2: (np.float32(0.5), float("nan"), np.bool_(True)), "grid": np.eye(2), "day": datetime.date(2024, 2, 29)}`)
  assert.deepEqual(json, { n: 1, 2: [0.5, null, true], grid: [[1, 0], [0, 1]], day: '2024-02-29' })
  assert.deepEqual((await result('[]')).json, [])
  for (const code of ['[object()]', 'loop = []; loop.append(loop); loop']) {
    const unfit = await result(code)
    assert.ok(unfit.text && unfit.json === undefined, code)
  }
})

test("a DataFrame's data has every row, and times and gaps as JSON has them", async () => {
  const frame = await result(`import pandas as pd
pd.DataFrame({"when": pd.to_datetime(["2024-01-02 03:04", None]), 0: pd.array([1, None], dtype="Int64"),
              "kind": pd.Categorical(["a", "é"]), "far": [float("inf"), 1.5], "span": pd.to_timedelta(["1D", None])})`)
  assert.deepEqual(frame.data, { when: ['2024-01-02T03:04:00', null], 0: [1, null], kind: ['a', 'é'], far: [null, 1.5], span: ['1 days 00:00:00', null] })
  assert.match(frame.html, /<table/)
  assert.equal((await result('pd.DataFrame({"n": range(1_000_000)})')).data.n.length, 1_000_000)
})

test('a DataFrame past the limit says why it has no data', async () => {
  const { results, logs } = await run('pd.DataFrame({"n": range(1_000_001)})')
  assert.ok(results[0].text && !results[0].data)
  assert.match(logs.stderr.join(''), /no data, since it holds over 1,000,000 values/)
})

test('PIL images are pictures, as a value and when shown', async () => {
  const { results } = await run('from PIL import Image\nimage = Image.new("RGB", (3, 2), "red"); image.show(); image')
  assert.deepEqual(results.map(({ png, isMainResult }) => [Buffer.from(png, 'base64').readUInt32BE(16), isMainResult]), [[3, false], [3, true]])
})

test('a Figure that pyplot never saw has its picture', async () => {
  const figure = await result('from matplotlib.figure import Figure\nfigure = Figure(); figure.subplots().plot([1, 2]); figure')
  assert.equal(Buffer.from(figure.png, 'base64').toString('latin1', 1, 4), 'PNG')
  assert.equal(figure.chart.type, 'line')
})

test('an error has a plain traceback', async () => {
  const { error } = await attempt('def fell():\n    raise ValueError("timber")\nfell()')
  assert.deepEqual([error.name, error.value], ['ValueError', 'timber'])
  assert.match(error.traceback, /in fell/)
})

test("all four kernels fit in the default memory beside pandas and pyplot", async () => {
  await run('import matplotlib.pyplot as plt; kept = 1; plt.plot([1, 2])')
  for (const language of ['javascript', 'typescript', 'bash']) await cells(sandbox, language).run('true')
  assert.equal(await text('kept'), '1')
})

test('a stock Jupyter client runs each kernel', async () => {
  await sandbox.files.write('/tmp/client.py', `
from jupyter_client.manager import run_kernel
for name, code in dict(python3="print(6*7)", javascript="console.log(6*7)", typescript="console.log(6*7 as number)", bash="echo $((6*7))").items():
    with run_kernel(kernel_name=name, startup_timeout=120) as client:
        client.execute_interactive(code, timeout=120)`)
  assert.equal((await sandbox.commands.run('python /tmp/client.py', { timeoutMs: 0 })).stdout, '42\n'.repeat(4))
})

test('exit() ends its cell and keeps the state', async () => {
  assert.equal((await attempt('kept = 1; exit(); kept = 2')).error.name, 'SystemExit')
  assert.equal(await text('kept'), '1')
})
