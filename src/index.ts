export { InvalidConfig, PoolClosed, PoolExhausted, StoreError } from "./core/Errors.ts"
export * as LeaseMap from "./core/LeaseMap.ts"
export { SessionStore } from "./core/SessionStore.ts"
