// Values and errors as Jupyter's messages hold them.
import { inspect, types } from 'node:util'

export type Outcome = {
  result?: Record<string, unknown>
  error?: { ename: string; evalue: string; traceback: string[] }
}

export function success(value: unknown): Outcome {
  if (value === undefined) return {}
  // A long string would otherwise be cut, and broken at its newlines.
  const text = inspect(value, typeof value === 'string' ? { maxStringLength: null, breakLength: Infinity } : { depth: 4 })
  return { result: { 'text/plain': text, 'application/json': asJSON(value) } }
}

function asJSON(value: unknown): unknown {
  if (!value || !(Array.isArray(value) || Object.getPrototypeOf(value) === Object.prototype)) return undefined
  try {
    return JSON.parse(JSON.stringify(value))
  } catch {
    return undefined // It holds itself, or a BigInt.
  }
}

const kernelFrame = /^\s+at .*(\/usr\/local\/lib\/coppice\/|node:(inspector|events|internal\/))/

export function failure(thrown: unknown): Outcome {
  if (!types.isNativeError(thrown) && !(thrown instanceof Error)) {
    const text = typeof thrown === 'string' ? thrown : inspect(thrown)
    return { error: { ename: 'Error', evalue: text, traceback: [`Uncaught ${text}`] } }
  }
  const lines = String(thrown.stack ?? thrown).split('\n')
  return { error: { ename: String(thrown.name), evalue: String(thrown.message), traceback: lines.filter((line) => !kernelFrame.test(line)) } }
}
