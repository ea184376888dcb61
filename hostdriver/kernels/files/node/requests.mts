// Reads the kernel's requests on a thread of its own, so that it can stop a cell that never yields.
import { Session } from 'node:inspector'
import { Socket } from 'node:net'
import { createInterface } from 'node:readline'
import { type MessagePort, parentPort, workerData } from 'node:worker_threads'

// A request without code is an interrupt.
export type Request = { code?: string }

// The main thread raises heard[0] at each interrupt that it takes.
export type Setup = { requests: number; heard: Int32Array }

// Milliseconds for which a cell may hold the main thread after an interrupt.
const patience = 100

const { requests, heard } = workerData as Setup
const main = parentPort as MessagePort

// The inspector ends whichever script runs or is next, so it is asked only while the main thread does not answer.
async function interrupt(): Promise<void> {
  const before = Atomics.load(heard, 0)
  main.postMessage({})
  while (Atomics.wait(heard, 0, before, patience) === 'timed-out') {
    // While it is connected, process.exit would announce a debugger.
    const session = new Session()
    session.connectToMainThread()
    const ended = new Promise((done) => session.post('Runtime.terminateExecution', done))
    // If the cell has yielded meanwhile, this is the script to end. The second is then heard.
    main.postMessage({})
    await ended
    session.disconnect()
    main.postMessage({})
  }
}

for await (const line of createInterface({ input: new Socket({ fd: requests, writable: false }) })) {
  const request = JSON.parse(line) as Request
  if (request.code === undefined) await interrupt()
  else main.postMessage(request)
}
