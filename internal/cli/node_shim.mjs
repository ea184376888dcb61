const { fetch } = globalThis
globalThis.fetch = (input, init) => {
  const { E2B_SANDBOX_URL: gateway, E2B_DOMAIN: domain } = process.env
  const [, id, parent, path] = (typeof input === 'string' && /^https:\/\/49999-([a-z0-9]+)\.([^/]+)(.*)$/.exec(input)) || []
  if (!gateway || !id || parent !== domain) return fetch(input, init)
  const headers = new Headers(init?.headers)
  headers.set('E2b-Sandbox-Id', id)
  headers.set('E2b-Sandbox-Port', '49999')
  return fetch(gateway + path, { ...init, headers })
}
