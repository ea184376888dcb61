// What the suites share. SDK names the package under test: e2b or e2b-old.
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import { after, before, test } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

// Without these the SDK would turn to E2B's public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_VOLUME_API_URL', 'E2B_DOMAIN', 'SDK']) {
  assert.ok(process.env[name], `${name} is not set: run hack/test ./test/sdk`)
}

export const e2b = await import(process.env.SDK)
export const { Sandbox } = e2b
export const isCurrent = process.env.SDK === 'e2b'
export const unique = () => randomUUID()
export { sleep }

// Commands that differ between systems. A sandbox has its host's.
export const system = {
  linux: {
    detach: 'setsid -f',
    addresses: 'hostname -I',
    progressOf: (pid) => `grep -s wchar /proc/${pid}/io`,
  },
  freebsd: {
    detach: '/usr/sbin/daemon',
    addresses: `/sbin/ifconfig | awk '$1 == "inet" { print $2 }' | xargs`,
    // A process that waits to write is not switched to.
    progressOf: (pid) => `ps -o nvcsw= -o nivcsw= -p ${pid} 2>/dev/null`,
  },
}[process.platform]

// testCurrent is for methods and options that the old SDK lacks.
export const testCurrent = isCurrent ? test : () => {}

// create makes a sandbox that is killed when the test ends.
export async function create(t, ...args) {
  const sandbox = await Sandbox.create(...args)
  t.after(() => sandbox.kill())
  return sandbox
}

// share hands one sandbox to all the tests of a file.
export function share(keep, options) {
  let sandbox
  before(async () => keep((sandbox = await Sandbox.create(options))))
  after(() => sandbox.kill())
}

export async function output(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout.trim()
}

// eventually repeats check until it stops throwing, for at most a minute.
export async function eventually(check) {
  for (const giveUp = Date.now() + 60_000; ; await sleep(25)) {
    try {
      return await check()
    } catch (error) {
      if (Date.now() > giveUp) throw error
    }
  }
}

export const prints = (sandbox, command, want) => eventually(async () => assert.equal(await output(sandbox, command), want))

export async function all(paginator) {
  const items = []
  while (paginator.hasNext) items.push(...(await paginator.nextItems()))
  return items
}

// api calls the control plane, for what the SDK does not show.
export async function api(path) {
  const reply = await fetch(process.env.E2B_API_URL + path, { headers: { 'X-API-Key': process.env.E2B_API_KEY } })
  assert.equal(reply.status, 200)
  return reply.json()
}

// screen collects what a terminal shows.
export function screen() {
  const decoder = new TextDecoder()
  let text = ''
  return {
    onData: (data) => void (text += decoder.decode(data, { stream: true })),
    shows: (pattern) => eventually(() => assert.match(text, pattern)),
  }
}

export const keys = (text) => new TextEncoder().encode(text)
