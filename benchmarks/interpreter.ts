// Races the code interpreter's SDK against jupyter_client, in turns, and prints the milliseconds of each start and each cell.
//
//   node interpreter.ts ROUNDS CELLS
import { readFile } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from '@e2b/code-interpreter'

const [rounds, cells] = process.argv.slice(2).map(Number)
const restMs = 100
// The pools of base and code-interpreter-v1.
const warm = 4 + 2

async function timed(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now()
  await work()
  return performance.now() - began
}

async function runCell(sandbox: Sandbox): Promise<void> {
  const { text } = await sandbox.runCode('1 + 1')
  if (text !== '2') throw new Error(`the cell gave ${text}`)
}

/** Waits until no kernel is starting for the pool, and no sandbox is being removed. */
async function settle(sandboxes: number): Promise<void> {
  for (let tries = 0; tries < 3000; tries++) {
    await sleep(restMs)
    const metrics = await (await fetch(`${process.env.E2B_API_URL}/metrics`)).text()
    if (metrics.includes(`\ncoppice_sandboxes ${sandboxes}\n`) && metrics.includes(`\ncoppice_pool_warm_instances ${warm}\n`)) return sleep(restMs)
  }
  throw new Error('the daemon did not come to rest')
}

const peer = await readFile(new URL('interpreter_peer.py', import.meta.url), 'utf8')
const took: Record<string, number[]> = { 'warm create': [], 'kernel start': [], runCode: [], jupyter_client: [] }
// Round 0 lets Node compile the SDK, and is not counted.
for (let round = 0; round <= rounds; round++) {
  await settle(0)
  const began = performance.now()
  const sandbox = await Sandbox.create()
  await runCell(sandbox)
  const first = performance.now() - began

  await settle(1)
  const later: number[] = []
  while (later.length < cells) later.push(await timed(() => runCell(sandbox)))

  await sandbox.files.write('peer.py', peer)
  const direct: { first: number; later: number[] } = JSON.parse((await sandbox.commands.run(`python3 peer.py ${cells}`)).stdout)
  await sandbox.kill()
  if (round === 0) continue
  took['warm create'].push(first)
  took['kernel start'].push(direct.first)
  took.runCode.push(...later)
  took.jupyter_client.push(...direct.later)
}
console.log(JSON.stringify(took))
