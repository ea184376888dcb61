import assert from 'node:assert/strict'
import { test } from 'node:test'

import { awkward, cells, open } from './fixture.mjs'

const sandbox = await open('r')
const { attempt, run, stdout, interrupt } = cells(sandbox, 'r')

test('state lasts, and values and plots are results', async () => {
  await run('rings <- c(1, 2, 3)')
  assert.equal((await run('sum(rings)')).results[0].text, '[1] 6')
  assert.equal(Buffer.from((await run('plot(rings)')).results[0].png, 'base64').toString('latin1', 1, 4), 'PNG')
})

test('an error and an interrupt keep the state', async () => {
  assert.match((await attempt('stop("timber")')).error.value, /timber/)
  await interrupt('cat("going\\n"); flush.console(); Sys.sleep(1000)')
  assert.equal(await stdout('cat(length(rings))'), '3')
})

test('env and cwd arrive unchanged', async () => {
  const show = 'cat(Sys.getenv("AWKWARD"), Sys.getenv("ONCE"), sep = "")'
  assert.equal(await stdout(show, { envs: { ONCE: awkward } }), awkward + awkward)
  assert.equal(await stdout(show), awkward)
  const cwd = `/tmp/${awkward}`
  await sandbox.commands.run('mkdir "/tmp/$AWKWARD"')
  const context = await sandbox.createCodeContext({ language: 'r', cwd })
  assert.equal((await sandbox.runCode('cat(getwd())', { context })).logs.stdout.join(''), cwd)
})
