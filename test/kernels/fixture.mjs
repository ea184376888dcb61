// One sandbox for all the tests of a file.
import assert from 'node:assert/strict'
import { after, mock } from 'node:test'

import { Sandbox } from '@e2b/code-interpreter'

// Without these the SDK would turn to E2B's public service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL', 'E2B_DOMAIN']) {
  assert.ok(process.env[name], `${name} is not set: run hack/test ./test/kernels`)
}

export const awkward = `it's "$HOME" \`id\` \\n\n\u00e9\u{1f333}`

export async function open(...template) {
  const sandbox = await Sandbox.create(...template, { timeoutMs: 600_000, envs: { AWKWARD: awkward } })
  after(() => sandbox.kill())
  return sandbox
}

export function cells(sandbox, language) {
  const attempt = (code, options) => sandbox.runCode(code, { language, timeoutMs: 120_000, ...options })
  async function run(code, options) {
    const execution = await attempt(code, options)
    assert.equal(execution.error, undefined, JSON.stringify(execution.error))
    return execution
  }
  return {
    attempt,
    run,
    text: async (code, options) => (await run(code, options)).text,
    stdout: async (code, options) => (await run(code, options)).logs.stdout.join(''),
    // interrupt gives up on a cell as soon as it has printed, which also shows that its output streams.
    async interrupt(code) {
      const patience = new AbortController()
      // The SDK can close a cell's connection only after a fixed time.
      const { fetch } = globalThis
      const hook = mock.method(globalThis, 'fetch', (url, options) => fetch(url, { ...options, signal: patience.signal }))
      try {
        await assert.rejects(attempt(code, { onStdout: () => patience.abort() }), { name: 'TimeoutError' })
      } finally {
        hook.mock.restore()
      }
    },
  }
}
