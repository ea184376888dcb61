import assert from 'node:assert/strict'
import { test } from 'node:test'

import { call, eventually, open } from './fixture.mjs'

const status = async (...request) => (await call(...request)).status

test('code needs the access token, and a private sandbox the traffic token too', async () => {
  const { sandbox, text } = await open({ network: { allowPublicTraffic: false } })
  assert.equal(await text('1 + 1'), '2')
  const traffic = { 'E2B-Traffic-Access-Token': sandbox.trafficAccessToken }
  assert.equal(await status(sandbox, 'POST /execute', { code: '1' }, { ...traffic, 'X-Access-Token': 'wrong' }), 401)
  assert.equal(await status(sandbox, 'POST /execute', { code: '1' }), 403)
  assert.equal(await status(sandbox, 'GET /contexts'), 403)
  assert.equal(await status(sandbox, 'GET /health', undefined, traffic), 200)
  assert.equal(await status(sandbox, 'OPTIONS /execute', undefined, { 'Access-Control-Request-Method': 'POST' }), 204)
  // Other paths go to the port, where nothing listens.
  for (const path of ['/coppice/logs', '/contexts/..%2F..%2Flogs', '/execute/']) assert.equal(await status(sandbox, `GET ${path}`, undefined, traffic), 502)
})

test('a template without kernels says so, and keeps the port for itself', async () => {
  const { sandbox, attempt } = await open({}, 'base')
  await assert.rejects(attempt('1'), { name: 'NotFoundError', message: /has no Jupyter kernel.*code-interpreter-v1/ })
  assert.equal(await status(sandbox, 'GET /health'), 502)
  await sandbox.files.write('execute', 'mine')
  await sandbox.commands.run('python3 -m http.server 49999 --bind 127.0.0.1', { background: true, timeoutMs: 0 })
  await eventually(async () => assert.equal(await (await call(sandbox, 'GET /execute', undefined, { 'X-Access-Token': '' })).text(), 'mine'))
})
