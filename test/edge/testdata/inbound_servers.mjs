// The servers that the inbound tests reach in a sandbox. All but one listen on loopback only.
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import http from 'node:http'
import http2 from 'node:http2'
import https from 'node:https'
import net from 'node:net'
import { networkInterfaces } from 'node:os'

const pem = { cert: process.env.SERVER_CERT, key: process.env.SERVER_KEY }

function web(request, reply) {
  const { headers, url, socket } = request
  if (url === '/events') {
    reply.writeHead(200, { 'Content-Type': 'text/event-stream' }).write('data: first\n\n')
  } else if (url === '/half') {
    reply.writeHead(200, { 'Content-Length': 100 }).write('data: first\n\n')
  } else if (url === '/leave') {
    reply.writeHead(200, { Location: headers['x-to'] }).end()
  } else if (url === '/echo') {
    request.pipe(reply)
  } else if (url === '/trailer') {
    reply.write('body')
    reply.addTrailers({ 'X-Sum': '42', 'X-Accel-Redirect': '/planted' })
    reply.end()
  } else {
    if (headers.origin) reply.setHeader('Access-Control-Allow-Origin', headers.origin)
    reply.end(JSON.stringify({ ...headers, url, tls: String(Boolean(socket.encrypted)), peer: String(socket.remotePort) }))
  }
}

// It echoes short messages, one to a packet.
function webSocket(request, socket) {
  const accept = createHash('sha1').update(`${request.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11`).digest('base64')
  socket.write(`HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: ${accept}\r\n\r\n`)
  socket.on('error', () => {}).on('end', () => socket.end())
  socket.on('data', (frame) => {
    const payload = frame.subarray(6).map((byte, i) => byte ^ frame[2 + (i % 4)])
    socket.write(Buffer.concat([Buffer.from([frame[0], payload.length]), payload]))
  })
}

function grpc(stream, headers) {
  const head = { 'content-type': 'application/grpc' }
  stream.on('error', () => {})
  if (headers[':path'] === '/test.Echo/Once') {
    stream.respond(head, { waitForTrailers: true })
    stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 10 })).once('data', (data) => stream.end(data))
    return
  }
  if (headers[':path'] !== '/test.Echo/Chat') {
    stream.respond({ ...head, 'grpc-status': 5, 'grpc-message': 'no such thing' }, { endStream: true })
    return
  }
  stream.respond(head, { waitForTrailers: true })
  stream.on('wantTrailers', () => stream.sendTrailers({ 'grpc-status': 0, 'saw-token': String('e2b-traffic-access-token' in headers) }))
  stream.pipe(stream)
}

// It speaks first, and gives its answer only after the client's end.
function digest(socket) {
  const hash = createHash('sha256')
  socket.write('ready\n')
  socket.on('error', () => {}).on('data', (data) => hash.update(data)).on('end', () => socket.end(hash.digest('hex')))
}

await Promise.all([
  http.createServer(web).on('upgrade', webSocket).listen(8000, '127.0.0.1'),
  http.createServer(web).listen(8006, '::1'),
  http.createServer(web).on('upgrade', webSocket).listen(8001, Object.values(networkInterfaces()).flat().find(({ internal, family }) => !internal && family === 'IPv4').address),
  https.createServer(pem, web).on('upgrade', webSocket).listen(8443, '127.0.0.1'),
  http2.createServer().on('stream', grpc).listen(9000, '127.0.0.1'),
  http2.createSecureServer(pem).on('stream', grpc).listen(9443, '127.0.0.1'),
  net.createServer({ allowHalfOpen: true }, digest).listen(7000, '::1'),
].map((server) => once(server, 'listening')))
