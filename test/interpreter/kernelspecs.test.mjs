import assert from 'node:assert/strict'
import { test } from 'node:test'

import { begin, open } from './fixture.mjs'

const { sandbox, attempt, run, text, stdout } = await open({ envs: { GIVEN: 'given' } })
const folder = (name) => `/home/user/.local/share/jupyter/kernels/${name}`
const install = (name, spec) => sandbox.files.write(`${folder(name)}/kernel.json`, typeof spec === 'string' ? spec : JSON.stringify(spec))
const stock = ['python', '-m', 'ipykernel_launcher', '-f', '{connection_file}']

test("a kernelspec's variables and way to interrupt are followed", async () => {
  const spec = { argv: stock, language: 'Python', interrupt_mode: 'message', env: { OWN: '${GIVEN}+' } }
  await install('Stock', `\ufeff${JSON.stringify(spec, null, 2).replaceAll('\n', '\r\n')}`)
  const context = await sandbox.createCodeContext({ language: 'stock' })
  assert.equal(await text('import os, time; os.environ["OWN"]', { context }), 'given+')
  ;(await begin(sandbox, { code: 'print(1, flush=True); time.sleep(600)', context_id: context.id })).leave()
  const { error, executionCount } = await attempt('1 / 0', { context })
  assert.equal(executionCount, 3)
  assert.match(error.traceback, /^ZeroDivisionError: division by zero$/m)
  await sandbox.removeCodeContext(context)
})

test('a kernel in another language runs, also if it binds only ports', async () => {
  await sandbox.files.write(`${folder('ports')}/start`, 'grep -q \'"tcp"\' "$1" && exec python3 -m ipykernel_launcher -f "$1"')
  await install('ports', { argv: ['sh', '{resource_dir}/start', '{connection_file}'], language: 'other' })
  assert.equal(await stdout('import os; print(os.environ["GIVEN"])', { language: 'other' }), 'given\n')
  await assert.rejects(attempt('1', { language: 'other', envs: { A: 'a' } }), /a cell in other cannot have variables of its own/)
})

test('a kernel that cannot start says why', async () => {
  await install('failing', { argv: ['sh', '-c', 'echo no such module >&2; exit 4'], language: 'failing' })
  await install('absent', { argv: ['no-such-program'], language: 'absent' })
  await install('broken', '{"argv": [')
  const before = await sandbox.listCodeContexts()
  await assert.rejects(sandbox.createCodeContext({ language: 'failing' }), /exit status 4.*\nno such module/)
  assert.deepEqual(await sandbox.listCodeContexts(), before)
  assert.match((await attempt('1', { language: 'absent' })).error.value, /cannot run "no-such-program"/)
  await assert.rejects(attempt('1', { language: 'broken' }), /broken\/kernel.json cannot be used/)
  await run('1')
})
