import assert from 'node:assert/strict'
import { test } from 'node:test'

import { awkward, cells, open } from './fixture.mjs'

const sandbox = await open()
const { attempt, run, stdout, interrupt } = cells(sandbox, 'bash')

test('variables, functions and the folder last', async () => {
  await run('declare -A age=([ash]=3); twice() { echo $(($1 * 2)); }; cd /tmp')
  assert.equal(await stdout('twice "${age[ash]}"; pwd'), '6\n/tmp\n')
})

test('a cell is read as a script is, however it was saved', async () => {
  const { logs } = await run('\ufeff#!/bin/bash\r\ncat <<END\r\n\ta!b \'é\'\r\nEND\r\nPS1=prompt; true & wait; cat; echo oops >&2')
  assert.deepEqual([logs.stdout.join(''), logs.stderr.join('')], ["\ta!b 'é'\n", 'oops\n'])
  assert.equal(await stdout(`# ${'long '.repeat(50_000)}\ncat; printf end`), 'end')
})

test('a last status other than 0 is an error, and so is an unfinished cell', async () => {
  const { error } = await attempt('(exit 7)')
  assert.deepEqual([error.name, error.value], ['ExitStatus', '7'])
  const unfinished = await attempt('echo "open')
  assert.equal(unfinished.error.name, 'ExitStatus')
  assert.match(unfinished.logs.stderr.join(''), /unexpected EOF/)
  assert.equal(await stdout('twice 1'), '2\n')
})

test('an interrupt ends the whole cell, and spares the background', async () => {
  await run('sleep 1000 & background=$!')
  for (const endless of ['sleep 1000', 'while :; do sleep 0.01; done', 'yes', 'yes | wc', 'wait', 'x=$(sleep 1000)']) {
    await interrupt(`echo going; ${endless}; reached=yes`)
    assert.equal(await stdout('kill -0 $background && twice 2 && echo "${reached-no}"'), '4\nno\n', endless)
  }
})

test('env arrives unchanged', async () => {
  assert.equal(await stdout('printf %s "$AWKWARD$ONCE"', { envs: { ONCE: awkward } }), awkward + awkward)
})

test("the shell's end is the kernel's, and that of all that it started", async () => {
  const background = (await stdout('echo $background')).trim()
  await run('set -euo pipefail')
  const { error, logs } = await attempt('echo last; false; echo unreached')
  assert.deepEqual([error.name, logs.stdout.join(''), logs.stderr.join('')], ['ContextRestarting', 'last\n', 'bash ended with status 1\n'])
  assert.equal(await stdout(`while kill -0 ${background} 2>/dev/null; do sleep 0.05; done; echo "\${background-gone}"`), 'gone\n')
})
