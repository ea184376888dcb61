// Leaves sandboxes running, each having run one command.
//
//   node density.ts COUNT
import { Sandbox } from 'e2b'

const hourMs = 3_600_000
const began = performance.now()
for (let i = 0; i < Number(process.argv[2]); i++) {
  const sandbox = await Sandbox.create({ timeoutMs: hourMs })
  await sandbox.commands.run('true')
}
console.log(JSON.stringify({ coppice: [performance.now() - began] }))
