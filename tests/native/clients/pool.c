/* Holds ow_parallel to its promises, with callers that compete and one in a forked child. */
#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runtime/call.h"

const ow_interface ow_model;

typedef struct {
    int threads;
    int64_t count, grain;
    atomic_int busy[8];
    char visits[300];
} tally;

static atomic_bool was_helped;

static void visit(const void *context, int64_t begin, int64_t end, int worker) {
    tally *job = (tally *)context;
    assert(begin % job->grain == 0 && begin < end && end <= job->count);
    assert(worker < job->threads && job->busy[worker]++ == 0);
    if (worker) was_helped = true;
    else if (!was_helped) usleep(1000);
    while (begin < end) job->visits[begin++]++;
    job->busy[worker]--;
}

static void *work(void *unused) {
    for (int round = 0; round < 600 || !was_helped; round++) {
        tally job = {.threads = 1 + round % 8, .count = round % 300, .grain = 1 + round % 7};
        ow_run run = {.threads = job.threads};
        ow_parallel(&run, visit, &job, job.count, job.grain, (int64_t)1 << round % 40);
        for (int index = 0; index < 300; index++) assert(job.visits[index] == (index < job.count));
    }
    return unused;
}

int main(void) {
    pthread_t rival;
    pthread_create(&rival, NULL, work, NULL);
    work(NULL);
    pid_t child = fork();
    if (child == 0) {
        alarm(30);
        was_helped = false;
        work(NULL);
        exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    pthread_join(rival, NULL);
    return status != 0;
}
