// For the wheel. Debian's archives read this flag of glibc 2.32, and 0 is always a safe answer.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the C library's.
__attribute__((weak)) char __libc_single_threaded = 0;
