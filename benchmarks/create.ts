// Races the SDK against an OCI runtime or jail(8), in turns, and prints each round's milliseconds.
//
//   node create.ts each|row COUNT ROUNDS POOL runc|runsc BUNDLE
//   node create.ts each|row COUNT ROUNDS POOL jail '{"snapshot": ..., "dataset": ..., "folder": ...}'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox } from 'e2b'
import { runInJail } from './jail.ts'

const [shape, countText, roundsText, poolText, peer, bundle] = process.argv.slice(2)
const [count, rounds, pool] = [countText, roundsText, poolText].map(Number)

// These let Node compile the SDK, and are not counted.
const warmUps = 10
// The kernel frees namespaces in the background, for both contenders.
const restMs = 100

/** Runs one command in a new sandbox, and returns what removes it. */
type Contender = () => Promise<() => Promise<unknown>>

const coppice: Contender = async () => {
  const sandbox = await Sandbox.create()
  await sandbox.commands.run('true')
  return () => sandbox.kill()
}

let containers = 0
const container: Contender = async () => {
  const flags = peer === 'runsc' ? ['--network=none', '--ignore-cgroups'] : []
  const child = spawn(peer, [...flags, 'run', '--bundle', bundle, `bench-${containers++}`], { stdio: ['ignore', 'ignore', 'inherit'] })
  const [code] = await once(child, 'exit')
  if (code !== 0) throw new Error(`${peer} exited with ${code}`)
  return async () => {}
}

const runtime: Contender = peer === 'jail' ? () => runInJail(JSON.parse(bundle)) : container

async function atOnce(contender: Contender, size: number): Promise<number> {
  const began = performance.now()
  const removals = await Promise.all(Array.from({ length: size }, contender))
  const took = performance.now() - began
  await Promise.all(removals.map((remove) => remove()))
  return took
}

async function inARow(contender: Contender, size: number): Promise<number> {
  const began = performance.now()
  for (let i = 0; i < size; i++) {
    const remove = await contender()
    await remove()
  }
  return performance.now() - began
}

/** Waits out refill and teardown, so that neither runs on the other contender's clock. */
async function settle(): Promise<void> {
  for (let tries = 0; tries < 3000; tries++) {
    await sleep(restMs)
    const metrics = await (await fetch(`${process.env.E2B_API_URL}/metrics`)).text()
    if (metrics.includes('\ncoppice_sandboxes 0\n') && metrics.includes(`\ncoppice_pool_warm_instances ${pool}\n`)) return sleep(restMs)
  }
  throw new Error('the daemon did not come to rest')
}

await inARow(coppice, warmUps)
await inARow(runtime, 1)
const race = shape === 'row' ? inARow : atOnce
const took: Record<string, number[]> = { coppice: [], [peer]: [] }
for (let round = 0; round < rounds; round++) {
  await settle()
  took.coppice.push(await race(coppice, count))
  await settle()
  took[peer].push(await race(runtime, count))
}
console.log(JSON.stringify(took))
