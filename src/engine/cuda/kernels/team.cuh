// Threads that make one result together.
#pragma once

#include "vectors.cuh"

namespace tfgraft::native::cuda {

/// A division by a number that is known only at run time takes dozens of instructions, and a shift takes one.
TFGRAFT_INLINE int over(int number, int power_of_two) { return number >> lowest_set_bit(power_of_two); }

TFGRAFT_INLINE int teams_of_block(Team team) { return over(kBlockThreads, team.size); }
/// This thread's place in its team.
TFGRAFT_INLINE int member_of(Team team) { return over(thread_index(), team.spacing) & (team.size - 1); }
/// The place of this thread's team in its block.
TFGRAFT_INLINE int team_in_block(Team team) {
  return (over(thread_index(), team.spacing * team.size) * team.spacing) + (thread_index() & (team.spacing - 1));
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
  const int span = team.spacing * team.size;
  const auto combine_lanes = [&](int nearest, int end) {
    TFGRAFT_UNROLL
    for (int distance = 1; distance < kWarpLanes; distance *= 2) {
      if (distance >= nearest && distance < end) value = combine(value, from_lane(value, lane_index() ^ distance));
    }
  };
  // For the usual whole warp, the rounds need no branches.
  if (team.spacing == 1 && span >= kWarpLanes) {
    combine_lanes(1, kWarpLanes);
  } else {
    combine_lanes(team.spacing, span);
  }
  for (int distance = larger(team.spacing, kWarpLanes); distance < span; distance *= 2) {
    slots[thread_index()] = value;
    sync_block();
    value = combine(value, slots[thread_index() ^ distance]);
    sync_block();
  }
  return value;
}

}  // namespace tfgraft::native::cuda
