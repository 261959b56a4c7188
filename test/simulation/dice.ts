/** Every choice of a run, drawn from its seed. */
export class Dice {
  private state: number

  constructor(seed: number) {
    this.state = seed
  }

  /** From 0 up to 1: a Weyl sequence through MurmurHash3's finalizer, so that neighbouring seeds are unalike. */
  next(): number {
    this.state = (this.state + 0x9e3779b9) | 0
    let bits = Math.imul(this.state ^ (this.state >>> 16), 0x85ebca6b)
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35)
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32
  }

  /** Another sequence, which takes nothing from this one. */
  fork(): Dice {
    return new Dice(~this.state)
  }

  chance(probability: number): boolean {
    return this.next() < probability
  }

  /** Both ends included. */
  between(low: number, high: number): number {
    return low + Math.floor(this.next() * (high - low + 1))
  }

  pick<const A>(choices: ReadonlyArray<A>): A {
    return choices[this.between(0, choices.length - 1)] as A
  }

  /** About half of them, so that each run is deep in a few faults and not shallow in all. */
  some<const A>(choices: ReadonlyArray<A>): ReadonlyArray<A> {
    return choices.filter(() => this.chance(0.5))
  }
}
