import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Template, build, e2b, newName, within } from './fixture.mjs'

const { IMAGE: image, REGISTRY_USERNAME: username, REGISTRY_PASSWORD: password } = process.env

test('an image is pulled with its login, and its steps run as user', async () => {
  const name = newName()
  await build(Template().fromImage(image, { username, password }).runCmd('id -un > ~/builder'), name)
  assert.equal(await within(name, 'echo $ORIGIN $(cat ~/builder) $(id -un)'), 'registry user user')
})

test("an image is not had without its login, though another's build has pulled it", async () => {
  await assert.rejects(Template.build(Template().fromImage(image), newName()), (error) => error instanceof e2b.BuildError && /source/.test(error.message))
})
