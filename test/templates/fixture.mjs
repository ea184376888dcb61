import { mkdirSync, mkdtempSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { Sandbox, e2b, output, unique } from '../sdk/fixture.mjs'

export * from '../sdk/fixture.mjs'
export const { Template } = e2b
export const newName = () => `t-${unique()}`

// folder makes a build context from a map of paths to contents.
export function folder(files) {
  const root = mkdtempSync(join(tmpdir(), 'context-'))
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true })
    writeFileSync(join(root, path), content)
  }
  return root
}

// build returns what Template.build does, and the log's lines.
export async function build(recipe, name, options) {
  const log = []
  return { ...(await Template.build(recipe, name, { ...options, onBuildLogs: (entry) => log.push(entry.message) })), log }
}

// within runs a command in a new sandbox.
export async function within(template, command) {
  const sandbox = await Sandbox.create(template)
  try {
    return await output(sandbox, command)
  } finally {
    await sandbox.kill()
  }
}
