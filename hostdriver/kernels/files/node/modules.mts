// Finds modules as a file in the working folder would, and then among those of `npm install -g`.
import { createRequire } from 'node:module'
import { join } from 'node:path'
import process from 'node:process'
import { fileURLToPath, pathToFileURL } from 'node:url'

type Module = Record<string, unknown>

const here = (): string => pathToFileURL(join(process.cwd(), 'cell')).href

// require follows process.chdir.
export const require = new Proxy(createRequire(here()), {
  apply: (_, __, [specifier]: [string]): unknown => createRequire(here())(specifier),
  get: (_, name): unknown => Reflect.get(createRequire(here()), name),
})

async function resolve(specifier: string): Promise<string> {
  try {
    // Before Node 18.19 this gave a promise.
    return await import.meta.resolve(specifier, here())
  } catch (error) {
    try {
      return await import.meta.resolve(specifier, 'file:///usr/local/lib/')
    } catch {
      throw error
    }
  }
}

export async function load(specifier: string | URL): Promise<Module> {
  const url = await resolve(String(specifier))
  // JSON needs an attribute, whose syntax differs between versions of Node.
  if (url.startsWith('file:') && url.endsWith('.json')) return { default: require(fileURLToPath(url)) }
  return (await import(url)) as Module
}

// pick gives one name of a module. In TypeScript a missing one may be a type.
export function pick(module: Module, name: string, specifier: string, mayBeType: boolean): unknown {
  // Node cannot always tell the names that a CommonJS module exports.
  for (const exports of [module, Object(module.default) as Module]) {
    if (name in exports) return exports[name]
  }
  if (!mayBeType) throw new SyntaxError(`The module '${specifier}' has no export named '${name}'`)
  return undefined
}
