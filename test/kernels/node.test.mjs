import assert from 'node:assert/strict'
import { describe, test } from 'node:test'

import { awkward, cells, open } from './fixture.mjs'

const sandbox = await open()
await sandbox.files.write([
  { path: '/home/user/node_modules/modern/package.json', data: '{"type": "module", "exports": {"import": "./main.js"}}' },
  { path: '/home/user/node_modules/modern/main.js', data: 'export default 1; export const two = await 2' },
  { path: '/usr/local/lib/node_modules/everywhere/index.js', data: 'module.exports = Object.fromEntries([["three", 3]])' },
  { path: '/home/user/four.json', data: '4' },
])

for (const language of ['javascript', 'typescript']) {
  describe(language, () => {
    const { attempt, run, text, stdout, interrupt } = cells(sandbox, language)

    test('names last, and may be declared again', async () => {
      const declare = (n) => `const kept = ${n}; let [spread] = await Promise.all([${n}]); class Tree { age = ${n} }; function age() { return ${n} }`
      assert.deepEqual((await run(declare(1))).results, [])
      await run(declare(2))
      assert.equal(await text('kept + spread + new Tree().age + age() // eight'), '8')
    })

    test('the last value is text, and JSON if it is plain', async () => {
      const [plain] = (await run('Promise.resolve({ list: [1, "a"] });')).results
      assert.deepEqual([plain.text, plain.json], ["{ list: [ 1, 'a' ] }", { list: [1, 'a'] }])
      assert.equal((await run('[1n]')).results[0].json, undefined)
    })

    test('modules come from the working folder, then from the global one', async () => {
      await run(`import one, { two as deux } from 'modern'\nimport * as os from 'node:os'\nimport { three } from 'everywhere'\nimport four from './four.json'`)
      assert.equal(await text(`[one, deux, three, four, (await import('modern')).two, require('everywhere').three, os.EOL.length].join()`), '1,2,3,4,2,3,1')
      assert.match((await attempt(`import 'absent'`)).error.value, /Cannot find package 'absent'/)
      assert.equal(await text('export const quoted = `\nimport x from "y"`; quoted.length'), '18')
    })

    test('output keeps its streams, whole characters, and what children print', async () => {
      const { logs } = await run(`console.log('é'.repeat(300000)); console.error('oops'); void require('child_process').execSync('echo child', { stdio: 'inherit' })`)
      assert.deepEqual([logs.stdout.join(''), logs.stderr.join('')], [`${'é'.repeat(300000)}\nchild\n`, 'oops\n'])
    })

    test('errors name their line, and lose nothing', async () => {
      const { error } = await attempt('await 0;\nthrow new RangeError("timber");')
      assert.deepEqual([error.name, error.value], ['RangeError', 'timber'])
      assert.match(error.traceback, /^RangeError: timber\s+at cell-\d+:2:7\s*$/)
      assert.equal((await attempt('const = 1')).error.name, 'SyntaxError')
      assert.equal((await attempt('throw "plain"')).error.value, 'plain')
      const { logs } = await run('Promise.reject(new Error("forgotten")); await new Promise((done) => setTimeout(done, 20))')
      assert.match(logs.stderr.join(''), /forgotten/)
      assert.equal(await text('kept'), '2')
    })

    test('an interrupt ends any cell, and keeps the state', async () => {
      await run('const pause = () => new Promise((done) => setTimeout(done, 5)); let turns = 0')
      for (const endless of [
        'for (;;) console.log(turns++)',
        'await pause(); for (;;) turns++',
        'for (;;) await turns++',
        'for (;;) try { await pause(); turns++ } catch {}',
        `for await (const _ of require('timers/promises').setInterval(5)) turns++`,
        'await new Promise(() => setTimeout(() => { for (;;) turns++ }))',
        'await new Promise(() => {})',
        `require('child_process').execSync('sleep 1000')`,
      ]) {
        await interrupt(`console.log('going'); ${endless}`)
        assert.equal(await stdout('var before = turns; await pause(); await pause(); console.log(kept, turns - before)'), '2 0\n', endless)
      }
    })

    test('env arrives unchanged', async () => {
      assert.equal(await stdout('process.stdout.write(process.env.AWKWARD + process.env.ONCE)', { envs: { ONCE: awkward } }), awkward + awkward)
    })

    test("Node's end is the kernel's", async () => {
      const { error, logs } = await attempt('console.log("last"); process.exit(3)')
      assert.deepEqual([error.name, logs.stdout.join(''), logs.stderr.join('')], ['ContextRestarting', 'last\n', 'node ended with status 3\n'])
      assert.equal(await text('typeof kept'), 'undefined')
    })
  })
}

test("TypeScript's own syntax works across cells", async () => {
  const { run, text } = cells(sandbox, 'typescript')
  await run(`import { type Stats, Dirent, PathLike, statSync } from 'node:fs'
interface Tree { kind: Kind }
enum Kind { Ash, Oak }
class Stand<T> { constructor(readonly trees: T[]) {} }`)
  assert.equal(await text(`statSync('/') && Kind[new Stand<Tree>([{ kind: Kind.Oak }]).trees[0]!.kind]`), 'Oak')
})

test("a cell may declare Node's own names", async () => {
  for (const code of [`const process = require('process')`, 'function process() {}; var Buffer = 1']) {
    const context = await sandbox.createCodeContext({ language: 'javascript' })
    assert.equal((await sandbox.runCode(code, { context })).error, undefined)
    const { logs } = await sandbox.runCode(`console.log(require('node:process').env.OWN)`, { context, envs: { OWN: 'kept' } })
    assert.deepEqual(logs.stdout, ['kept\n'])
    await sandbox.removeCodeContext(context)
  }
})
