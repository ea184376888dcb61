// What distance, TLS or a proxy could break. remote_test.go runs it on another machine.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { request as plainRequest } from 'node:http'
import { request as secureRequest } from 'node:https'
import { once } from 'node:events'
import { text } from 'node:stream/consumers'
import { test } from 'node:test'
import { Sandbox, e2b, eventually, isCurrent, keys, output, screen, share, testCurrent } from './fixture.mjs'

let sandbox
share((shared) => (sandbox = shared))

// visit stands in for the wildcard DNS record that leads a sandbox's names to the gateway.
function visit(port, headers) {
  const url = new URL(process.env.E2B_API_URL)
  const request = url.protocol === 'https:' ? secureRequest : plainRequest
  const host = sandbox.getHost(port)
  return request(url, { agent: false, servername: host.split(':')[0], headers: { Host: host, ...headers } }).end()
}

test('output and events arrive while their streams are open', async () => {
  const names = []
  const watch = await sandbox.files.watchDir('/tmp', ({ name }) => void names.push(name))
  const command = await sandbox.commands.run('touch /tmp/seen; echo early; cat', { background: true, stdin: true })
  await eventually(() => assert.deepEqual([command.stdout, names[0]], ['early\n', 'seen']))
  await watch.stop()
  await sandbox.commands.closeStdin(command.pid)
  assert.equal((await command.wait()).exitCode, 0)
})

test('a terminal answers from afar', async () => {
  const shown = screen()
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: shown.onData })
  await sandbox.pty.sendInput(terminal.pid, keys('echo $((6 * 7))!\n'))
  await shown.shows(/42!/)
  await terminal.kill()
})

testCurrent('streamed input is not held back', async () => {
  const command = await sandbox.commands.run('cat', { background: true, stdin: true })
  const input = sandbox.commands.streamInput(command.pid)
  await input.send('a')
  await eventually(() => assert.equal(command.stdout, 'a'))
  await input.close()
  await command.kill()
})

test('a large file goes up, and down by its signed URL', async () => {
  const data = randomBytes(16 << 20)
  await sandbox.files.write('large', new Blob([data]))
  const url = await sandbox.downloadUrl('large')
  assert.ok(url.startsWith(`${process.env.E2B_API_URL}/files?`), url)
  assert.ok(data.equals(await (await fetch(url)).bytes()))
})

test('large uploads do not disturb the calls beside them', async () => {
  const data = new ArrayBuffer(16 << 20)
  const calls = Array.from({ length: 24 }, (_, n) => (n % 12 ? sandbox.files.read('/etc/passwd') : sandbox.files.write(`beside${n}`, data)))
  assert.deepEqual((await Promise.allSettled(calls)).filter(({ status }) => status !== 'fulfilled'), [])
})

test('a large upload that is refused says why, and spares later calls', async () => {
  await assert.rejects(sandbox.files.write('/etc', new ArrayBuffer(32 << 20)), e2b.InvalidArgumentError)
  assert.match(await sandbox.files.read('/etc/passwd'), /^root:/)
})

testCurrent('file metadata keeps its keys', async () => {
  const metadata = { with_underscore: 'a', 'with.dot': 'b' }
  await sandbox.files.write('tagged', 'x', { metadata })
  assert.deepEqual((await sandbox.files.getInfo('tagged')).metadata, metadata)
})

test("getHost names a sandbox's port, for requests and upgrades", async () => {
  const [closed] = await once(visit(8000), 'response')
  assert.equal(closed.statusCode, 502)
  assert.match(await text(closed), /port is not open.*8000/)
  await sandbox.files.write('server.js', `
    require('http').createServer((request, reply) => reply.end(request.headers['x-forwarded-proto'] + '://' + request.headers.host))
      .on('upgrade', (_, socket) => { socket.write('HTTP/1.1 101 OK\\r\\nConnection: Upgrade\\r\\nUpgrade: websocket\\r\\n\\r\\n'); socket.pipe(socket) })
      .listen(8000, '127.0.0.1', () => console.log('up'))`)
  const server = await sandbox.commands.run('node server.js', { background: true })
  await eventually(() => assert.equal(server.stdout, 'up\n'))
  const [reply] = await once(visit(8000), 'response')
  assert.equal(await text(reply), `${new URL(process.env.E2B_API_URL).protocol}//${sandbox.getHost(8000)}`)
  const [, socket] = await once(visit(8000, { Connection: 'Upgrade', Upgrade: 'websocket' }), 'upgrade')
  socket.write('echo')
  assert.equal(String(await once(socket, 'data')), 'echo')
  socket.destroy()
  await server.kill()
})

test('a kill in mid-stream is reported as one, and spares other streams', async () => {
  const spared = await sandbox.commands.run('cat', { background: true, stdin: true })
  const doomed = await Sandbox.create()
  const command = await doomed.commands.run('sleep 1000', { background: true })
  await doomed.kill()
  await assert.rejects(command.wait(), isCurrent ? e2b.SandboxNotRunningError : e2b.SandboxError)
  assert.equal(await doomed.isRunning(), false)
  await sandbox.commands.closeStdin(spared.pid)
  assert.equal((await spared.wait()).exitCode, 0)
  assert.equal(await output(sandbox, 'echo alive'), 'alive')
})

test("the daemon's metrics need the key from afar", async () => {
  const url = `${process.env.E2B_API_URL}/metrics`
  assert.equal((await fetch(url)).status, 401)
  assert.match(await (await fetch(url, { headers: { Authorization: `Bearer ${process.env.E2B_API_KEY}` } })).text(), /coppice_gateway_requests_total/)
})
