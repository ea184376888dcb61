// Writes that keep no state, since an interrupt in the midst of one would leave Node's own streams stuck.
import { Buffer } from 'node:buffer'
import { writeSync } from 'node:fs'
import process from 'node:process'
import { Writable } from 'node:stream'

export function writeAll(fd: number, bytes: Uint8Array): void {
  for (let written = 0; written < bytes.length; ) {
    try {
      written += writeSync(fd, bytes, written)
    } catch (error) {
      // A child that shares the pipe may have made it non-blocking.
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') throw error
    }
  }
}

type Written = (error?: Error | null) => void

export function replaceStream(name: 'stdout' | 'stderr', fd: number): void {
  const write = (chunk: string | Uint8Array, encoding?: BufferEncoding | Written, written?: Written): boolean => {
    const named = typeof encoding === 'string'
    writeAll(fd, typeof chunk === 'string' ? Buffer.from(chunk, named ? encoding : undefined) : chunk)
    const callback = named ? written : (encoding ?? written)
    // At once, since a loop that logs and never yields would pile up callbacks for later.
    callback?.()
    return true
  }
  Object.defineProperty(process, name, { value: Object.assign(new Writable({ write }), { write, fd }), configurable: true })
}
