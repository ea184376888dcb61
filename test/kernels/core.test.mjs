import assert from 'node:assert/strict'
import { test } from 'node:test'

import { cells, open } from './fixture.mjs'

const sandbox = await open()

test('Python gives a DataFrame its data, and a figure its picture and chart', async () => {
  const { results } = await cells(sandbox, 'python').run(`
import matplotlib.pyplot as plt, pandas as pd
frame = pd.DataFrame({"tree": ["ash", "oak"], "height": [12.5, None]})
plt.bar(frame.tree, [3, 4]); plt.show()
frame`)
  assert.equal(Buffer.from(results[0].png, 'base64').toString('latin1', 1, 4), 'PNG')
  assert.deepEqual(results[0].chart.elements.map(({ label, value }) => [label, value]), [['ash', 3], ['oak', 4]])
  assert.deepEqual(results[1].data, { tree: ['ash', 'oak'], height: [12.5, null] })
})

test('TypeScript keeps imports and awaited values through an interrupt', async () => {
  const ts = cells(sandbox, 'typescript')
  await ts.run(`import { basename } from 'node:path'\nconst file: string = await Promise.resolve('/a/b')`)
  await ts.interrupt(`console.log('looping'); for (;;) {}`)
  assert.equal(await ts.text('basename(file)'), 'b')
})

test('Bash keeps its variables through an interrupt', async () => {
  const bash = cells(sandbox, 'bash')
  await bash.interrupt('tree=ash; echo looping; while :; do :; done')
  assert.equal(await bash.stdout('echo "$tree"'), 'ash\n')
})
