// Threads that make one result together.
#pragma once

#include "basics.cuh"

namespace tfgraft::native::cuda {

TFGRAFT_INLINE int teams_of_block(Team team) { return kBlockThreads / team.size; }
/// This thread's place in its team.
TFGRAFT_INLINE int member_of(Team team) { return thread_index() / team.spacing % team.size; }
/// The place of this thread's team in its block.
TFGRAFT_INLINE int team_in_block(Team team) {
  return (thread_index() / (team.spacing * team.size) * team.spacing) + (thread_index() % team.spacing);
}
TFGRAFT_INLINE int team_in_grid(Team team) { return (block_index() * teams_of_block(team)) + team_in_block(team); }

/// The value of another lane. The whole warp must call this.
template <class T>
TFGRAFT_INLINE T from_lane(T value, int lane) {
  unsigned words[(sizeof(T) + 3) / 4] = {};
  memcpy(words, &value, sizeof(T));
  TFGRAFT_UNROLL
  for (unsigned& word : words) word = shuffle(word, lane);
  memcpy(&value, words, sizeof(T));
  return value;
}

/// Gives each member the combination of all members' values, in an order that never changes. In each round a thread
/// combines with one that is twice as far away as in the last. The whole block must call this.
template <class T, class Combine>
TFGRAFT_INLINE T combine_in_team(T value, Team team, Combine combine) {
  static_assert(sizeof(T) * kBlockThreads <= kTeamSharedBytes);
  T* const slots = reinterpret_cast<T*>(shared_memory());
  for (int distance = team.spacing; distance < team.spacing * team.size; distance *= 2) {
    const int partner = thread_index() ^ distance;
    if (distance < kWarpLanes) {
      value = combine(value, from_lane(value, partner % kWarpLanes));
      continue;
    }
    slots[thread_index()] = value;
    sync_block();
    value = combine(value, slots[partner]);
    sync_block();
  }
  return value;
}

}  // namespace tfgraft::native::cuda
