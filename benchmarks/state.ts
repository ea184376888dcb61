// Times the SDK's calls on state and its creates with rules, in turns with a warm create, and prints each round's milliseconds.
//
//   node state.ts create|resume|fork|snapshot|rules ROUNDS POOL
//   node state.ts forks COUNT 0 SNAPSHOT
import { setTimeout as sleep } from 'node:timers/promises'
import { Sandbox, type SandboxOpts } from 'e2b'

const [scenario, roundsText, poolText, snapshotID] = process.argv.slice(2)
const [rounds, pool] = [roundsText, poolText].map(Number)

// These let Node compile the SDK, and are not counted.
const warmUps = 5
const restMs = 100
const lasting = { timeoutMs: 3_600_000 }

/** Does what is timed, and returns what undoes it. */
type Contender = () => Promise<() => Promise<unknown>>

const took: Record<string, number[]> = {}

async function time(name: string, contender: Contender): Promise<void> {
  const began = performance.now()
  const undo = await contender()
  ;(took[name] ??= []).push(performance.now() - began)
  await undo()
}

async function metric(name: string): Promise<number> {
  const metrics = await (await fetch(`${process.env.E2B_API_URL}/metrics`)).text()
  return Number(metrics.split(`\n${name} `)[1].split('\n')[0])
}

/** Waits out refill and teardown, so that neither runs on a contender's clock. */
async function settle(counts: Record<string, number>): Promise<void> {
  for (let tries = 0; tries < 3000; tries++) {
    await sleep(restMs)
    const matches = await Promise.all(Object.entries(counts).map(async ([name, count]) => (await metric(name)) === count))
    if (matches.every(Boolean)) return sleep(restMs)
  }
  throw new Error('the daemon did not come to rest')
}

async function inTurns(contenders: Record<string, Contender>, rest: () => Promise<void>): Promise<void> {
  for (let round = -warmUps; round < rounds; round++) {
    for (const [name, contender] of Object.entries(contenders)) {
      await rest()
      await time(round < 0 ? 'warm-up' : name, contender)
    }
  }
}

function creating(template: string, options: () => SandboxOpts = () => ({})): Contender {
  return async () => {
    const sandbox = await Sandbox.create(template, options())
    await sandbox.commands.run('true')
    return () => sandbox.kill()
  }
}

function snapshotting(sandbox: Sandbox): Contender {
  return async () => {
    const { snapshotId } = await sandbox.createSnapshot()
    return () => Sandbox.deleteSnapshot(snapshotId)
  }
}

async function resume(): Promise<void> {
  const paused = await Sandbox.create(lasting)
  await paused.pause()
  const resuming: Contender = async () => {
    const sandbox = await Sandbox.connect(paused.sandboxId)
    await sandbox.commands.run('true')
    return () => sandbox.pause()
  }
  await inTurns({ create: creating('base'), resume: resuming }, () => settle({ coppice_sandboxes: 1, coppice_pool_warm_instances: pool }))
  await paused.kill()
}

async function snapshot(): Promise<void> {
  const [empty, full, writer] = await Promise.all([1, 2, 3].map(() => Sandbox.create(lasting)))
  await full.commands.run('head -c 1073741824 /dev/urandom >data && sync', { timeoutMs: 0 })
  const rest = () => settle({ coppice_snapshots: 0 })
  await inTurns({ empty: snapshotting(empty), full: snapshotting(full) }, rest)
  // Random bytes, since ZFS would compress zeros away.
  await writer.commands.run('head -c 134217728 /dev/urandom >source')
  await writer.commands.run('timeout 600 sh -c "while :; do dd if=source of=data bs=1048576 conv=notrunc,fsync; done"', { background: true, timeoutMs: 0 })
  await inTurns({ 'beside a writer': snapshotting(full), 'of a writer': snapshotting(writer) }, rest)
  await Promise.all([empty, full, writer].map((sandbox) => sandbox.kill()))
}

async function forks(): Promise<void> {
  for (let made = -warmUps; made < rounds; made++) {
    await time(made < 0 ? 'warm-up' : 'fork', async () => {
      const sandbox = await Sandbox.create(snapshotID, lasting)
      await sandbox.commands.run('test -s data')
      return async () => made < 0 && sandbox.kill()
    })
  }
}

/** No two sandboxes get the same rules, so none finds its filter ready made. */
function rules(): Promise<void> {
  let made = 0
  const allowing = (domains: string[]) => (): SandboxOpts => {
    made++
    const own = [`198.19.${made >> 8}.${made & 255}`, `2001:db8:19:${made.toString(16)}::/64`]
    return { network: { allowOut: [...own, '203.0.113.0/24', ...domains], denyOut: ['0.0.0.0/0'] } }
  }
  return inTurns(
    { none: creating('base'), addresses: creating('base', allowing([])), domains: creating('base', allowing(['a.example', '*.b.example'])) },
    () => settle({ coppice_sandboxes: 0, coppice_pool_warm_instances: pool }),
  )
}

const scenarios: Record<string, () => Promise<void>> = {
  create: () => inTurns({ create: creating('base') }, () => settle({ coppice_pool_warm_instances: pool })),
  fork: () => inTurns({ create: creating('base'), fork: creating(snapshotID) }, () => settle({ coppice_sandboxes: 1, coppice_pool_warm_instances: pool })),
  resume,
  snapshot,
  forks,
  rules,
}
await scenarios[scenario]()
console.log(JSON.stringify(took))
