import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { test } from 'node:test'
import { Sandbox, e2b, eventually, keys, output, prints, screen, share, sleep, system, testCurrent } from './fixture.mjs'

let sandbox
share((shared) => (sandbox = shared), { envs: { KEPT: 'sandbox', REPLACED: 'sandbox' } })

const background = (command, options) => sandbox.commands.run(command, { background: true, ...options })
// Each test's sleepers have a hundred of their own.
const sleepers = (hundred) => `ps -A -o args= | grep '^sleep ' | grep -o '${hundred}..$' | sort | xargs`
const family = (hundred) => `${system.detach} sleep ${hundred}01 >/dev/null 2>&1; sudo ${system.detach} sleep ${hundred}02; sleep ${hundred}03`

test('a command returns its streams and exit code', async () => {
  const chunks = { onStdout: '', onStderr: '' }
  const options = { onStdout: (text) => void (chunks.onStdout += text), onStderr: (text) => void (chunks.onStderr += text) }
  assert.partialDeepStrictEqual(await sandbox.commands.run('echo out; echo err >&2', options), { stdout: 'out\n', stderr: 'err\n', exitCode: 0 })
  assert.deepEqual(chunks, { onStdout: 'out\n', onStderr: 'err\n' })
  const failing = await background('echo so; echo why >&2; exit 3')
  await assert.rejects(failing.wait(), { name: 'CommandExitError', exitCode: 3, error: 'exit status 3', stdout: 'so\n', stderr: 'why\n' })
  assert.deepEqual([failing.exitCode, failing.error, failing.stdout, failing.stderr], [3, 'exit status 3', 'so\n', 'why\n'])
})

test('a command takes a user, a folder and variables', async () => {
  assert.equal(await output(sandbox, 'echo $(whoami) $PWD $(sudo whoami)'), 'user /home/user root')
  assert.equal(await output(sandbox, 'echo $(whoami) $PWD', { user: 'root' }), 'root /root')
  assert.equal(await output(sandbox, 'echo $PWD $KEPT $REPLACED', { cwd: '/tmp', envs: { REPLACED: 'command' } }), '/tmp sandbox command')
  await assert.rejects(sandbox.commands.run('true', { cwd: '/nowhere' }), { name: 'InvalidArgumentError', message: /\/nowhere/ })
  await assert.rejects(sandbox.commands.run('true', { user: 'nemo' }), { name: 'AuthenticationError', message: /nemo/ })
})

test('list shows a command until it is killed', async () => {
  const command = await background('echo $$; sleep 1000', { cwd: '/tmp', envs: { A: 'b' } })
  await eventually(() => assert.equal(command.stdout, `${command.pid}\n`))
  const listed = async () => (await sandbox.commands.list()).filter(({ pid }) => pid === command.pid)
  assert.deepEqual(await listed(), [{ pid: command.pid, cmd: '/bin/bash', args: ['-l', '-c', 'echo $$; sleep 1000'], envs: { A: 'b' }, cwd: '/tmp' }])
  assert.equal(await sandbox.commands.kill(command.pid), true)
  await assert.rejects(command.wait(), { exitCode: -1, error: 'signal: killed' })
  assert.deepEqual(await listed(), [])
  assert.equal(await sandbox.commands.kill(command.pid), false)
})

test('stdin is closed unless asked for', async () => {
  assert.equal(await output(sandbox, 'cat; echo ended'), 'ended')
  const command = await background('tr a-z A-Z', { stdin: true })
  assert.equal(sandbox.commands.supportsStdinClose, true)
  await sandbox.commands.sendStdin(command.pid, 'one ')
  await sandbox.commands.sendStdin(command.pid, 'two')
  await sandbox.commands.closeStdin(command.pid)
  assert.equal((await command.wait()).stdout, 'ONE TWO')
})

testCurrent('a handle sends bytes to stdin', async () => {
  const command = await background('od -An -tu1', { stdin: true })
  await command.sendStdin(Uint8Array.of(0, 255))
  await command.closeStdin()
  assert.match((await command.wait()).stdout, /^ +0 255\s+$/)
})

testCurrent('streamed input arrives while its stream is open', async () => {
  const command = await background('cat', { stdin: true })
  const input = sandbox.commands.streamInput(command.pid)
  for (const sent of ['a', 'ab']) {
    await input.send(sent.at(-1))
    await eventually(() => assert.equal(command.stdout, sent))
  }
  await input.close()
  await command.kill()
  // The agent's refusal races the next write, so try it many times.
  await Promise.all(Array.from({ length: 60 }, () => {
    const astray = sandbox.commands.streamInput(999_999)
    return eventually(() => assert.rejects(astray.send('a'), e2b.NotFoundError))
  }))
})

test('a command outlives its client and takes another', async () => {
  const first = await background('read line; echo got $line', { stdin: true })
  await first.disconnect()
  const { commands } = await Sandbox.connect(sandbox.sandboxId)
  const followers = [await commands.connect(first.pid), await commands.connect(first.pid)]
  await commands.sendStdin(first.pid, 'it\n')
  for (const follower of followers) assert.equal((await follower.wait()).stdout, 'got it\n')
  await assert.rejects(commands.connect(999_999), e2b.NotFoundError)
})

test("kill ends all descendants and no other command's", async () => {
  const other = await background(family(11))
  const command = await background(family(12))
  await prints(sandbox, sleepers('1[12]'), '1101 1102 1103 1201 1202 1203')
  assert.equal(await command.kill(), true)
  await prints(sandbox, sleepers('1[12]'), '1101 1102 1103')
  await other.kill()
})

test("a timeout ends all descendants and no other command's", async () => {
  const other = await background(family(13))
  const command = await background(family(14), { timeoutMs: 5000 })
  await prints(sandbox, sleepers('1[34]'), '1301 1302 1303 1401 1402 1403')
  await assert.rejects(command.wait(), e2b.TimeoutError)
  await prints(sandbox, sleepers('1[34]'), '1301 1302 1303')
  await other.kill()
})

test('background children outlive a normal exit and its timeout', async () => {
  await sandbox.commands.run('sleep 1501 >/dev/null 2>&1 &', { timeoutMs: 2500 })
  await sleep(2700)
  assert.equal(await output(sandbox, sleepers(15)), '1501')
})

test('a character split across chunks arrives whole', async () => {
  assert.equal(await output(sandbox, String.raw`printf '\xf0\x9f'; sleep 0.1; printf '\x8c'; sleep 0.1; printf '\xb3'`), '🌳')
  assert.ok((await output(sandbox, `python3 -c 'print("é☃🌳" * 300000)'`)) === 'é☃🌳'.repeat(300_000))
})

test('a slow reader slows the command and loses nothing', async () => {
  // Far more than the sockets on the way can hold.
  const script = 'seq -f %0999.0f 48000'
  const inside = (line) => execFileSync('coppice', ['exec', sandbox.sandboxId, '--', 'bash', '-c', line], { encoding: 'utf8' })
  const digest = createHash('sha256')
  let stalled
  await sandbox.commands.run(script, {
    // Blocking this whole process is the one way to stall both SDKs. The wait ends when seq stops writing, or is gone.
    onStdout(text) {
      digest.update(text)
      stalled ??= inside(`for _ in {1..200}; do
        now=$(${system.progressOf('$(pgrep -x seq || echo gone)')}); [[ $now == "$before" ]] && break; before=$now; sleep 0.3
      done; echo $now`)
    },
  })
  assert.match(stalled, /\d/, 'the command ran to its end while nobody read')
  assert.equal(digest.digest('hex'), await output(sandbox, `${script} | sha256sum | cut -c 1-64`))
})

test('a terminal takes keys and a new size', async () => {
  const shown = screen()
  const terminal = await sandbox.pty.create({ cols: 100, rows: 30, onData: shown.onData, cwd: '/tmp', envs: { A: 'é' } })
  const type = (text) => sandbox.pty.sendInput(terminal.pid, keys(text))
  await type('echo $(stty size) $TERM $PWD $A\n')
  await shown.shows(/30 100 xterm-256color \/tmp é/)
  await sandbox.pty.resize(terminal.pid, { cols: 61, rows: 17 })
  await type('stty size; sleep 1601\n')
  await shown.shows(/17 61/)
  await prints(sandbox, sleepers(16), '1601')
  await type('\x03')
  await prints(sandbox, sleepers(16), '')
  await type('exit 7\n')
  await assert.rejects(terminal.wait(), { exitCode: 7 })
})

test('a terminal can be joined again, and its kill ends its jobs', async () => {
  const first = await sandbox.pty.create({ cols: 80, rows: 24, onData() {} })
  await sandbox.pty.sendInput(first.pid, keys('KEPT=shell; nohup sleep 1701 &\n'))
  await first.disconnect()
  const shown = screen()
  const second = await sandbox.pty.connect(first.pid, shown)
  await sandbox.pty.sendInput(first.pid, keys('echo same-$KEPT\n'))
  await shown.shows(/same-shell/)
  await prints(sandbox, sleepers(17), '1701')
  assert.equal(await sandbox.pty.kill(first.pid), true)
  await assert.rejects(second.wait(), { exitCode: -1 })
  await prints(sandbox, sleepers(17), '')
})

testCurrent('a terminal takes streamed keys', async () => {
  const shown = screen()
  const terminal = await sandbox.pty.create({ cols: 80, rows: 24, onData: shown.onData })
  const input = sandbox.pty.streamInput(terminal.pid)
  await input.send('echo $((6 * 7))!\n')
  await shown.shows(/42!/)
  await input.close()
  await terminal.kill()
})

test('git keeps a history and its branches', async () => {
  const { git, files } = sandbox
  const repo = '/home/user/history'
  await git.configureUser('Test', 'test@example.org')
  await git.init(repo, { initialBranch: 'main' })
  await git.setConfig('core.abbrev', '12', { scope: 'local', path: repo })
  assert.equal(await git.getConfig('core.abbrev', { scope: 'local', path: repo }), '12')
  await files.write(`${repo}/a`, 'first')
  await git.add(repo)
  assert.equal((await git.status(repo)).stagedCount, 1)
  await git.commit(repo, 'Add a')
  assert.equal(await output(sandbox, 'git log --format="%an: %s"', { cwd: repo }), 'Test: Add a')
  await git.createBranch(repo, 'side')
  assert.deepEqual(await git.branches(repo), { branches: ['main', 'side'], currentBranch: 'side' })
  await git.checkoutBranch(repo, 'main')
  await git.deleteBranch(repo, 'side')
  assert.deepEqual(await git.branches(repo), { branches: ['main'], currentBranch: 'main' })
  for (const undo of [() => git.restore(repo, { paths: ['a'] }), () => git.reset(repo, { mode: 'hard' })]) {
    await files.write(`${repo}/a`, 'changed')
    await undo()
    assert.equal(await files.read(`${repo}/a`), 'first')
  }
})

test('git pushes to and pulls from a remote', async () => {
  const { git, files } = sandbox
  const [origin, ours, theirs] = ['origin.git', 'ours', 'theirs'].map((name) => `/home/user/${name}`)
  const publish = async (text) => {
    await files.write(`${ours}/a`, text)
    await git.add(ours)
    await git.commit(ours, text, { authorName: 'Test', authorEmail: 'test@example.org' })
    await git.push(ours, { remote: 'origin', branch: 'main' })
  }
  await git.init(origin, { bare: true, initialBranch: 'main' })
  await git.init(ours, { initialBranch: 'main' })
  await git.remoteAdd(ours, 'origin', origin)
  assert.equal(await git.remoteGet(ours, 'origin'), origin)
  await publish('first')
  await git.clone(origin, { path: theirs })
  await publish('second')
  await git.pull(theirs)
  assert.equal(await files.read(`${theirs}/a`), 'second')
  await git.dangerouslyAuthenticate({ username: 'name', password: 'word', host: 'git.test' })
  assert.equal(await files.read('.git-credentials'), 'https://name:word@git.test\n')
})
