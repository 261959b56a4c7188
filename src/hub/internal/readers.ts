/** The merged `notifications`: each reader follows all of its identity's servers, through outages and reloads. */

import { type Cause, Effect, Fiber, FiberMap, Latch, Queue, Result, Stream } from "effect"
import type { Identity } from "../../client/Identity.ts"
import type { Session } from "../../client/Session.ts"
import { MAX_UNREAD } from "../../core/internal/eventFeed.ts"
import type { Principal } from "../../core/internal/limits/turns.ts"
import { CHANGING_LISTS, listChanged } from "../../protocol/listChanges.ts"
import type { SessionError } from "../../transport/Failures.ts"
import { isTransientFailure, retryPause } from "./absences.ts"
import type { Directory } from "./directory.ts"
import type { Pools } from "./pools.ts"
import { renameNotification } from "./renaming.ts"
import { isServer, type Roster } from "./roster.ts"
import type { Server } from "./server.ts"

/** A roster is looked at again this often, so that a reader who makes no call still asks for one that has expired. */
const ROSTER_CHECK = 60_000

interface Reader {
  readonly identity: Identity
  readonly emit: (notification: Session.Notification) => void
  /** Opened when its roster may have changed. */
  readonly rosterChanged: Latch.Latch
  /** By a server's key. Opened when the identity has a new session there. */
  readonly reopened: Map<string, Latch.Latch>
  readonly ended: Latch.Latch
}

export class Readers {
  private readonly byPrincipal = new Map<Principal, Set<Reader>>()

  has(identity: Identity): boolean {
    return this.of(identity).length > 0
  }

  hasPrincipal(principal: Principal): boolean {
    return this.byPrincipal.has(principal)
  }

  /** Tells the identity's readers that these lists have changed. */
  announce(identity: Identity, lists: ReadonlyArray<string>): void {
    for (const reader of this.of(identity)) announceTo(reader, lists)
  }

  onOpened(identity: Identity, { key }: Server): void {
    for (const { reopened } of this.of(identity)) reopened.get(key)?.openUnsafe()
  }

  /** Without a `whose`, the operator's roster has changed, and so everybody's. */
  onRosterChange(whose?: { readonly principal: Principal }): void {
    for (const reader of this.select(whose)) {
      reader.rosterChanged.openUnsafe()
      announceTo(reader, CHANGING_LISTS)
    }
  }

  /** Ends the streams of the identities that match. */
  end(matches: (identity: Identity) => boolean, whose?: { readonly principal: Principal }): void {
    for (const reader of this.select(whose)) if (matches(reader.identity)) reader.ended.openUnsafe()
  }

  stream(identity: Identity, directory: Directory, pools: Pools): Session["notifications"] {
    const read = Effect.fnUntraced(function* (
      this: Readers,
      sink: Queue.Queue<Session.Notification, SessionError | Cause.Done>
    ) {
      const reader: Reader = {
        identity,
        emit: (notification) => Queue.offerUnsafe(sink, notification),
        rosterChanged: Latch.makeUnsafe(),
        reopened: new Map(),
        ended: Latch.makeUnsafe(pools.isShutdown)
      }
      yield* Effect.acquireRelease(
        Effect.sync(() => this.add(reader)),
        () => Effect.sync(() => this.delete(reader))
      )
      yield* Effect.raceFirst(reader.ended.await, followRoster(reader, directory, pools))
    }, Effect.scoped)
    return Stream.callback((sink) => Queue.into(read.call(this, sink), sink), {
      bufferSize: MAX_UNREAD,
      strategy: "sliding"
    })
  }

  private of({ principal, conversation }: Identity): ReadonlyArray<Reader> {
    return this.select({ principal }).filter(({ identity }) => identity.conversation === conversation)
  }

  private select(whose: { readonly principal: Principal } | undefined): ReadonlyArray<Reader> {
    const sets = whose ? [this.byPrincipal.get(whose.principal) ?? []] : [...this.byPrincipal.values()]
    return sets.flatMap((readers) => [...readers])
  }

  private add(reader: Reader): void {
    const { principal } = reader.identity
    this.byPrincipal.set(principal, (this.byPrincipal.get(principal) ?? new Set<Reader>()).add(reader))
  }

  private delete(reader: Reader): void {
    const { principal } = reader.identity
    const readers = this.byPrincipal.get(principal)
    if (readers?.delete(reader) && readers.size === 0) this.byPrincipal.delete(principal)
  }
}

const announceTo = ({ emit }: Reader, lists: ReadonlyArray<string>): void =>
  lists.forEach((list) => emit(listChanged(list)))

/** After an outage it tries again by itself. After a refusal or a `close`, it waits until a call has opened a session. */
const followServer = Effect.fnUntraced(function* (reader: Reader, server: Server, pools: Pools) {
  const reopened = Latch.makeUnsafe()
  reader.reopened.set(server.key, reopened)
  const heard = pools.use(server, (pool) =>
    Stream.runForEach(pool.handle(reader.identity).notifications, (notification) =>
      Effect.sync(() => reader.emit(renameNotification(server, notification)))
    )
  )
  for (let failures = 1; ; failures++) {
    const ended = yield* Effect.result(heard)
    reopened.closeUnsafe()
    const isOutage = Result.isFailure(ended) && isTransientFailure(ended.failure)
    yield* Effect.timeoutOption(reopened.await, isOutage ? retryPause(failures) : Infinity)
  }
})

const followRoster = Effect.fnUntraced(function* (reader: Reader, directory: Directory, pools: Pools) {
  const following = yield* FiberMap.make<string>()
  const asked = directory.rosterOf(reader.identity.principal)
  let roster: Roster | undefined
  while (true) {
    reader.rosterChanged.closeUnsafe()
    const known: Roster | undefined = roster
    // Once it is reading, a failure of the `servers` function leaves it with the servers that it has.
    roster = yield* known ? Effect.orElseSucceed(asked, () => known) : asked
    const servers = roster.filter(isServer)
    for (const [key, fiber] of [...following]) {
      if (servers.some((server) => server.key === key)) continue
      reader.reopened.delete(key)
      yield* Fiber.interrupt(fiber)
    }
    for (const server of servers) {
      yield* FiberMap.run(following, server.key, followServer(reader, server, pools), { onlyIfMissing: true })
    }
    yield* Effect.timeoutOption(reader.rosterChanged.await, ROSTER_CHECK)
  }
}, Effect.scoped)
