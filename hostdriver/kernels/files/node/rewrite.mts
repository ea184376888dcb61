// Turns a cell, which may be written as a module, into a script for the inspector. Every line keeps its number.
import { createRequire } from 'node:module'

// The parts of an ESTree node that are read here.
interface Node {
  type: string
  start: number
  end: number
  name?: string
  value?: unknown
  await?: boolean
  id?: Node | null
  argument: Node
  right: Node
  expression: Node
  source: Node
  local: Node
  imported: Node
  declaration?: Node | null
  specifiers: Node[]
}

interface Parser {
  parse(code: string, options: object): { body: Node[] }
}

// Node's own copy is the one parser that every host has, and it knows the syntax that this Node does.
const acorn = createRequire(import.meta.url)('internal/deps/acorn/acorn/dist/acorn') as Parser

const options = { ecmaVersion: 'latest', allowAwaitOutsideFunction: true, allowImportExportEverywhere: true, allowHashBang: true }

type Edit = { start: number; end: number; text: string }

// rewrite makes the script call the global `__kernel` for imports, and `cell` at each top-level await and with its last value.
export function rewrite(code: string, cell: string): string {
  const edits: Edit[] = []
  const replace = (start: number, end: number, text: string): void => {
    edits.push({ start, end, text: text + code.slice(start, end).replace(/[^\n]/g, '') })
  }
  const wrap = (node: Node, before: string, after: string, topLevel: boolean): void => {
    replace(node.start, node.start, before)
    visit(node, topLevel)
    replace(node.end, node.end, after)
  }

  function visit(node: Node, topLevel: boolean): void {
    if (node.type === 'ImportDeclaration') return replace(node.start, node.end, importAsConstants(node))
    if (node.type === 'AwaitExpression' && topLevel) return wrap(node.argument, ` ${cell}.resume((`, '))', true)
    if (node.type === 'ImportExpression') replace(node.start, node.start + 'import'.length, '__kernel.import')
    if (node.type.startsWith('Export') && node.type.endsWith('Declaration')) {
      // Every top-level name is kept for later cells, exported or not.
      if (!node.declaration) return replace(node.start, node.end, ';')
      const anonymous = node.type === 'ExportDefaultDeclaration' && !node.declaration.id
      replace(node.start, node.declaration.start, anonymous ? ';void ' : ';')
    }
    for (const child of Object.values(node).flat() as (Node | null)[]) {
      if (typeof child?.type !== 'string') continue
      if (topLevel && node.await && child === node.right) wrap(child, ` ${cell}.each(`, ')', true)
      else visit(child, topLevel && !node.type.includes('Function'))
    }
  }

  const { body } = acorn.parse(code, options)
  for (const statement of body) {
    if (statement === body.at(-1) && statement.type === 'ExpressionStatement') {
      replace(statement.start, statement.start, `;await ${cell}.finish((`)
      visit(statement.expression, true)
      const end = code[statement.end - 1] === ';' ? statement.end - 1 : statement.end
      replace(end, end, '))')
    } else {
      visit(statement, true)
    }
  }

  let script = ''
  let copied = 0
  for (const { start, end, text } of edits.sort((a, b) => a.start - b.start)) {
    script += code.slice(copied, start) + text
    copied = end
  }
  return script + code.slice(copied)
}

function importAsConstants({ source, specifiers }: Node): string {
  const loaded = `await __kernel.import(${JSON.stringify(source.value)})`
  const constants = specifiers.map(({ type, local, imported }) => {
    if (type === 'ImportNamespaceSpecifier') return `const ${local.name} = ${loaded};`
    const name = type === 'ImportDefaultSpecifier' ? 'default' : (imported.name ?? imported.value)
    return `const ${local.name} = __kernel.pick(${loaded}, ${JSON.stringify(name)}, ${JSON.stringify(source.value)});`
  })
  return ';' + (constants.join(' ') || `${loaded};`)
}
