import { BaseSequencer, type TestSpecification } from "vitest/node"

const SLOW = /\/test\/(cli|foreign|simulation)\/|\/(processes|replicas|custody|exactlyOnce)\.test\.ts$/

/** With no timings from an earlier run, vitest goes by size, and a small slow file would end the run on one core. */
export class SlowFirst extends BaseSequencer {
  override async sort(files: Array<TestSpecification>): Promise<Array<TestSpecification>> {
    const rank = ({ moduleId }: TestSpecification): number => (SLOW.test(moduleId) ? 0 : 1)
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b))
  }
}
