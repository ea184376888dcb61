// FreeBSD's peer: the base system's own tools, with no limits, link or firewall rules.
import { execFile } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'

/** An image, and the dataset and folder that its clones go beneath. */
export type Clones = { snapshot: string; dataset: string; folder: string }

const run = promisify(execFile)
let jails = 0

/** Runs a sandbox's first command in a VNET jail on a new clone, and returns what removes the clone. */
export async function runInJail({ snapshot, dataset, folder }: Clones): Promise<() => Promise<void>> {
  const name = `bench_${process.pid}_${jails++}`
  await run('zfs', ['clone', snapshot, `${dataset}/${name}`])
  const parameters = [`name=${name}`, `path=${folder}/${name}`, 'vnet=new', 'mount.devfs', 'exec.clean', 'exec.jail_user=user']
  await run('jail', ['-c', ...parameters, 'command=/bin/bash', '-l', '-c', 'true'])
  // The jail ends with its command, and its mounts stay.
  return async () => {
    await run('umount', ['-f', `${folder}/${name}/dev`])
    await destroy(`${dataset}/${name}`)
  }
}

/** A dying jail keeps its root busy for a while. */
async function destroy(clone: string, tries = 600): Promise<void> {
  try {
    await run('zfs', ['destroy', '-f', clone])
  } catch (error) {
    if (tries === 0 || !String(error).includes('busy')) throw error
    await sleep(50)
    await destroy(clone, tries - 1)
  }
}
