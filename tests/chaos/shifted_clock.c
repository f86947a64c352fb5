/* Preloaded, it shifts the time of day by the seconds in the file $CHAOS_CLOCK, and no other clock.
 *
 * libfaketime 0.9.10 will not do: with the monotonic clock left alone, Python's sleep fails in it.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ({ \
  static __typeof__(name) *found; \
  found ? found : (found = dlsym(RTLD_NEXT, #name)); })

static const int64_t none;
static const volatile int64_t *shift = &none;

__attribute__((constructor)) static void map_shift(void) {
  const char *path = getenv("CHAOS_CLOCK");
  int file = path ? open(path, O_RDONLY) : -1;
  if (file < 0) return;
  void *mapped = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, file, 0);
  if (mapped != MAP_FAILED) shift = mapped;
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int failed = REAL(clock_gettime)(clock, now);
  if (!failed && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE)) now->tv_sec += *shift;
  return failed;
}

int gettimeofday(struct timeval *now, void *zone) {
  int failed = REAL(gettimeofday)(now, zone);
  if (!failed) now->tv_sec += *shift;
  return failed;
}

time_t time(time_t *copy) {
  time_t now = REAL(time)(NULL) + *shift;
  return copy ? *copy = now : now;
}

/* The kernel knows only the true time, so a deadline is shifted back on its way there.
 * A condition variable does not tell its clock, but no uptime is as large as a time of day. */
static struct timespec for_kernel(const struct timespec *deadline) {
  struct timespec result = *deadline;
  if (result.tv_sec > 1000000000 && result.tv_sec < INT64_MAX / 2) result.tv_sec -= *shift;
  return result;
}

int pthread_cond_timedwait(pthread_cond_t *c, pthread_mutex_t *m, const struct timespec *deadline) {
  struct timespec until = for_kernel(deadline);
  return REAL(pthread_cond_timedwait)(c, m, &until);
}

int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
  struct timespec until = for_kernel(deadline);
  return REAL(sem_timedwait)(semaphore, &until);
}

/* gRPC waits on futexes by itself. */
long syscall(long number, ...) {
  long a[6];
  va_list given;
  va_start(given, number);
  for (int i = 0; i < 6; i++) a[i] = va_arg(given, long);
  va_end(given);
  struct timespec until;
  if (number == SYS_futex && (a[1] & FUTEX_CLOCK_REALTIME) && a[3]) {
    until = for_kernel((const struct timespec *)a[3]);
    a[3] = (long)&until;
  }
  return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
