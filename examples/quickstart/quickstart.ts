// Runs a Python program in a fresh sandbox, with the stock E2B SDK.
import { type CommandResult, Sandbox } from 'e2b'

// Without these the SDK would turn to E2B's public service.
if (!process.env.E2B_API_URL || !process.env.E2B_SANDBOX_URL) {
  console.error('First point the SDK at Coppice: eval "$(coppice env)"')
  process.exit(1)
}

const sandbox: Sandbox = await Sandbox.create()
try {
  await sandbox.files.write('squares.py', 'print(sum(n * n for n in range(1, 101)))\n')
  const result: CommandResult = await sandbox.commands.run('python3 squares.py')
  console.log(`Sandbox ${sandbox.sandboxId} says ${result.stdout.trim()}`)
} finally {
  await sandbox.kill()
}
