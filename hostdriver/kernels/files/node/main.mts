// Runs cells for coppice_kernels/node.py: main.mjs LANGUAGE REQUESTS EVENTS, where the last two are pipes.
// Node's own globals are imported, since a cell may declare their names.
import { Buffer } from 'node:buffer'
import { type Runtime, Session } from 'node:inspector'
import process from 'node:process'
import { promiseHooks } from 'node:v8'
import { Worker } from 'node:worker_threads'

import { load, pick, require } from './modules.mjs'
import { replaceStream, writeAll } from './output.mjs'
import type { Request, Setup } from './requests.mjs'
import { failure, type Outcome, success } from './results.mjs'
import { rewrite } from './rewrite.mjs'
import { stripTypes } from './typescript.mjs'

const [language, requests, events] = process.argv.splice(2)
const typed = language === 'typescript'

// The first newline ends a line that an interrupt cut short.
const send = (event: object): void => writeAll(Number(events), Buffer.from(`\n${JSON.stringify(event)}\n`))

// The inspector's console mode gives top-level await, and lets a later cell declare a name again.
const session = new Session()
session.connect()

// The promise of each script that has not ended. If one were collected, the inspector
// would say so from inside the garbage collector, which kills Node 24.
const unsettled = new Map<Cell, Promise<unknown>>()

let count = 0
let running: Cell | undefined
const never = (): Promise<never> => new Promise(() => {})

class Cell {
  readonly number = ++count
  value: unknown

  run(code: string): void {
    const script = rewrite(typed ? stripTypes(code) : code, `__kernel.cell(${this.number})`)
    const params = { expression: `${script}\n//# sourceURL=cell-${this.number}`, replMode: true, awaitPromise: true, objectGroup: 'cell' }
    // The script's own promise is the first that it makes.
    const unhook = promiseHooks.onInit((promise) => {
      unsettled.set(this, promise)
      unhook()
    })
    session.post('Runtime.evaluate', params as Runtime.EvaluateParameterType, (stopped, reply) => {
      unhook()
      unsettled.delete(this)
      // The interrupt that stopped it ends the cell.
      if (stopped || running !== this) return
      if (!reply.exceptionDetails) return this.end(() => success(this.value))
      const { objectId, value, unserializableValue } = reply.exceptionDetails.exception ?? {}
      if (!objectId) return this.fail(unserializableValue ?? value)
      session.post('Runtime.callFunctionOn', { objectId, functionDeclaration: `function () { __kernel.cell(${this.number}).fail(this) }` })
    })
  }

  // resume is awaited in place of a value, and never settles once the cell has been interrupted.
  resume(value: unknown): Promise<unknown> {
    return Promise.resolve(value).finally(() => (running === this ? undefined : never()))
  }

  async *each(values: AsyncIterable<unknown>): AsyncIterable<unknown> {
    for await (const value of values) yield this.resume(value)
  }

  async finish(value: unknown): Promise<void> {
    this.value = await this.resume(value)
  }

  fail(thrown: unknown): void {
    this.end(() => failure(thrown))
  }

  end(describe: () => Outcome): void {
    if (running !== this) return
    let outcome: Outcome
    try {
      outcome = describe()
    } catch (error) {
      outcome = failure(error)
    }
    send({ event: 'done', ...outcome })
    running = undefined
    session.post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  }
}

// Stands for every cell that has ended, so that the code of one that was interrupted goes no further.
const ended = { resume: never, finish: never, fail: (): void => {}, each: () => ({ [Symbol.asyncIterator]: () => ({ next: never }) }) }

const kernel = {
  cell: (number: number) => (running?.number === number ? running : ended),
  env: process.env,
  import: load,
  pick: (module: Record<string, unknown>, name: string, specifier: string): unknown => pick(module, name, specifier, typed),
}
Object.defineProperty(globalThis, '__kernel', { value: kernel })
const commonJS = { exports: {} }
Object.assign(globalThis, { require, module: commonJS, exports: commonJS.exports })

replaceStream('stdout', 1)
replaceStream('stderr', 2)
// Programs that a cell forks get none of the kernel's flags.
process.execArgv = []
process.on('SIGINT', () => {})
// An error in a timer or a forgotten promise is no reason to lose the state.
process.on('uncaughtException', (error) => console.error('Uncaught', error))

const workerData: Setup = { requests: Number(requests), heard: new Int32Array(new SharedArrayBuffer(4)) }
new Worker(new URL('requests.mjs', import.meta.url), { workerData }).on('message', ({ code }: Request) => {
  if (code === undefined) {
    running?.fail('interrupted')
    Atomics.add(workerData.heard, 0, 1)
    Atomics.notify(workerData.heard, 0)
    return
  }
  const cell = (running = new Cell())
  send({ event: 'started' })
  try {
    cell.run(code)
  } catch (error) {
    cell.fail(error)
  }
})
