import assert from 'node:assert/strict'
import { test } from 'node:test'

import { cells, open } from './fixture.mjs'

const { run } = cells(await open(), 'python')
await run('import datetime, matplotlib.pyplot as plt, numpy as np, pandas as pd')

async function chart(code) {
  const { results, logs } = await run(`${code}\nplt.show()`)
  assert.ok(results[0].png && results[0].chart, logs.stderr.join(''))
  return results[0].chart
}

const rows = ({ elements }) => elements.map(Object.values)

test('lines have their points, captions, units and ticks', async () => {
  assert.deepEqual(await chart(`
plt.plot([1, 2], [10, 100], label="ash"); plt.plot([1, 2], [5, np.nan]); plt.axhline(7); plt.grid()
plt.title("Growth"); plt.xlabel("Age (years)"); plt.ylabel("Height [cm]"); plt.yscale("log")
plt.xticks([1, 2], ["one", "two"]); plt.yticks([10, 100], ["low", "high"])`), {
    type: 'line',
    title: 'Growth',
    elements: [{ label: 'ash', points: [[1, 10], [2, 100]] }, { label: 'Line 1', points: [[1, 5], [2, null]] }],
    x_label: 'Age (years)', x_unit: 'years', x_scale: 'linear', x_ticks: [1, 2], x_tick_labels: ['one', 'two'],
    y_label: 'Height [cm]', y_unit: 'cm', y_scale: 'log', y_ticks: [10, 100], y_tick_labels: ['low', 'high'],
  })
})

test('times and names stay times and names', async () => {
  const days = ['2024-03-01T00:00:00+00:00', '2024-03-02T00:00:00+00:00', '2024-03-03T00:00:00+00:00']
  const plain = await chart('plt.plot([datetime.date(2024, 3, 1), datetime.date(2024, 3, 2)], ["bud", "leaf"])')
  assert.deepEqual([plain.x_scale, plain.y_scale, plain.elements[0].points], ['datetime', 'categorical', [[days[0], 'bud'], [days[1], 'leaf']]])
  assert.equal(plain.x_ticks[0], days[0])
  const series = await chart('pd.Series([4, 5, 6], pd.date_range("2024-03-01", periods=3)).plot()')
  assert.deepEqual([series.x_scale, series.elements[0].points], ['datetime', days.map((day, at) => [day, 4 + at])])
  const months = await chart('pd.Series([4, 5, 6], pd.date_range("2024-03-01", periods=3, freq="MS")).plot()')
  assert.equal(months.elements[0].points[1][0], '2024-04-01T00:00:00+00:00')
})

test('a scatter is one with or without a colour bar', async () => {
  const cloud = await chart('plt.scatter([1, 2, np.nan], [3, 4, 5], c=[0, 1, 2], label="plots"); plt.colorbar()')
  assert.deepEqual([cloud.type, cloud.title, rows(cloud)], ['scatter', null, [['plots', [[1, 3], [2, 4]]]]])
  assert.equal((await chart('plt.plot([1, 2], [3, 4], "o")')).type, 'scatter')
})

test('bars have their names, groups and values, however they are drawn', async () => {
  const grouped = [['ash', 'old', 1], ['oak', 'old', -2], ['ash', 'new', 3], ['oak', 'new', 4]]
  for (const how of ['bar()', 'barh()', 'bar(stacked=True)']) {
    const bars = await chart(`pd.DataFrame({"old": [1, -2], "new": [3, 4]}, ["ash", "oak"]).plot.${how}`)
    assert.deepEqual([bars.type, rows(bars)], ['bar', grouped], how)
  }
  const lying = await chart('plt.barh(["ash"], [2], xerr=[1]); plt.xlabel("Height (m)"); plt.ylabel("Tree")')
  assert.deepEqual([lying.x_label, lying.y_unit, rows(lying)], ['Tree', 'm', [['ash', 'Group 0', 2]]])
  assert.deepEqual(rows(await chart('plt.hist([0, 1, 3], bins=[0, 2, 4], label="n")')), [['1', 'n', 2], ['3', 'n', 1]])
})

test('a pie has its angles', async () => {
  const pie = await chart('plt.pie([1, 3], labels=["ash", "oak"], autopct="%d", shadow=True, startangle=90)')
  assert.deepEqual([pie.type, pie.elements], ['pie', [{ label: 'ash', angle: 90, radius: 1 }, { label: 'oak', angle: 270, radius: 1 }]])
})

test('boxes have their five figures and outliers, however they are drawn', async () => {
  const want = [
    { label: 'ash', min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [100] },
    { label: 'oak', min: 5, first_quartile: 5, median: 5, third_quartile: 5, max: 5, outliers: [] },
  ]
  for (const how of ['', 'patch_artist=True', 'vert=False', 'showmeans=True, notch=True', 'showcaps=False', 'showmeans=True, meanline=True']) {
    const boxes = await chart(`plt.boxplot([[1, 2, 3, 4, 100], [5, 5]], labels=["ash", "oak"], ${how})`)
    assert.deepEqual([boxes.type, boxes.elements], ['box_and_whisker', want], how)
  }
  assert.deepEqual((await chart('pd.DataFrame({"ash": [1, 2, 3, 4, 100], "oak": 5}).boxplot()')).elements, want)
})

test('several plots make a superchart, in which an unknown one is named so', async () => {
  const both = await chart(`
figure, (left, right) = plt.subplots(1, 2); figure.suptitle("Wood")
left.plot([1, 2]); left.set_title("Rings"); right.imshow(np.eye(2))`)
  assert.deepEqual([both.type, both.title, both.elements[0].type, both.elements[0].title], ['superchart', 'Wood', 'line', 'Rings'])
  assert.deepEqual(both.elements[1], { type: 'unknown', title: null, elements: [] })
  assert.equal((await chart('plt.axes(projection="3d").plot([1, 2], [1, 2], [1, 2])')).type, 'unknown')
})
