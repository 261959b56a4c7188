// Vitest reports failures with Map.groupBy, which Node 20 lacks.
Map.groupBy ??= <K, T>(items: Iterable<T>, keyOf: (item: T, index: number) => K) =>
  [...items].reduce((groups, item, index) => {
    const key = keyOf(item, index)
    return groups.set(key, [...(groups.get(key) ?? []), item])
  }, new Map<K, Array<T>>())
