// What the suites share. SDK names the package under test.
import assert from 'node:assert/strict'
import { after } from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'

// Without these the SDK would turn to E2B's public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_DOMAIN', 'SDK']) {
  assert.ok(process.env[name], `${name} is not set: run hack/test ./test/interpreter`)
}

export const { Sandbox } = await import(process.env.SDK)
export const awkward = `a'''b"""c \`id\` $(id) \${HOME} %s \\n\\\r\n!\u00e9\u{1f333}\u2028\n`

// open makes a sandbox that is killed when its test, or else its file, ends.
export async function open(options, template = 'code-interpreter-v1') {
  const sandbox = await Sandbox.create(template, { timeoutMs: 600_000, requestTimeoutMs: 120_000, ...options })
  after(() => sandbox.kill())
  const attempt = (code, more) => sandbox.runCode(code, { timeoutMs: 120_000, ...more })
  async function run(code, more) {
    const execution = await attempt(code, more)
    assert.equal(execution.error, undefined, JSON.stringify(execution.error))
    return execution
  }
  return {
    sandbox,
    attempt,
    run,
    text: async (code, more) => (await run(code, more)).text,
    stdout: async (code, more) => (await run(code, more)).logs.stdout.join(''),
    shell: async (command, more) => (await sandbox.commands.run(command, more)).stdout,
  }
}

// call speaks to the port as no SDK does.
export function call(sandbox, route, body, headers, signal) {
  const [method, path] = route.split(' ')
  return fetch(process.env.E2B_SANDBOX_URL + path, {
    method,
    signal,
    body: typeof body === 'object' ? JSON.stringify(body) : body,
    headers: { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '49999', 'X-Access-Token': sandbox.envdAccessToken, ...headers },
  })
}

// begin returns once a cell has printed. It then takes no more output until rest is called, or leave abandons it.
export async function begin(sandbox, request) {
  const client = new AbortController()
  const reader = (await call(sandbox, 'POST /execute', request, {}, client.signal)).body.pipeThrough(new TextDecoderStream()).getReader()
  let text = ''
  async function more() {
    const { done, value } = await reader.read()
    text += value ?? ''
    return !done
  }
  async function until(kind, from = text.length) {
    while (!text.includes(`"type":"${kind}"`, from)) assert.ok(await more(), text)
  }
  await until('stdout')
  return {
    until,
    leave: () => client.abort(),
    async rest() {
      while (await more());
      return text.trimEnd().split('\n').map((line) => JSON.parse(line))
    },
  }
}

// eventually repeats check until it stops throwing, for at most two minutes.
export async function eventually(check) {
  for (const giveUp = Date.now() + 120_000; ; await sleep(50)) {
    try {
      return await check()
    } catch (error) {
      if (Date.now() > giveUp) throw error
    }
  }
}
