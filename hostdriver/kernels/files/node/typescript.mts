import { spawnSync } from 'node:child_process'

// An import that this cell does not use may be for a later one. The setting has another name since esbuild 0.18.
const settings = JSON.stringify({ compilerOptions: { preserveValueImports: true, verbatimModuleSyntax: true, experimentalDecorators: true } })

const flags = ['--loader=ts', '--sourcefile=cell.ts', '--charset=utf8', '--log-level=error', '--color=false', `--tsconfig-raw=${settings}`]

// stripTypes compiles TypeScript without checking its types.
export function stripTypes(code: string): string {
  // A cell may have changed PATH, or removed the working folder.
  const how = { input: code, encoding: 'utf8', maxBuffer: Infinity, cwd: '/', env: { PATH: '/usr/local/bin:/usr/bin' } } as const
  const { error, status, stdout, stderr } = spawnSync('esbuild', flags, how)
  if (error) throw error
  if (status !== 0) throw new SyntaxError(stderr.replace(/^\W*ERROR\W*/, '').trim())
  return stdout
}
