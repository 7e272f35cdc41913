from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from mesa_ray.pipeline.job_queue import JobQueue
from mesa_ray.pipeline.jobs import Job


@dataclass(frozen=True)
class Named(Job):
    shards: tuple = ()
    needs: tuple = ()


def job(name, *needs):
    return Named((name,), needs)


def test_a_job_waits_for_its_own_needs_and_for_no_others():
    quick, slow = job("quick"), job("slow")
    after_quick = job("after quick", quick, job("done in an earlier run"))
    queue = JobQueue([job("free"), after_quick, job("after slow", slow), quick, slow])
    assert [queue.ready.popleft(), queue.ready.popleft()] == [quick, slow]
    queue.finish(quick)
    assert list(queue.ready) == [after_quick, job("free")]
    queue.drop_untaken()
    queue.finish(slow)
    assert queue.left == 0 and not queue.ready


@given(st.lists(st.sets(st.integers(0, 11), max_size=3), max_size=12), st.randoms())
def test_every_job_is_offered_once_and_after_its_needs(needs, random):
    jobs = []
    for number, earlier in enumerate(needs):
        jobs.append(job(str(number), *(job(str(other)) for other in earlier if other < number)))
    queue = JobQueue(random.sample(jobs, len(jobs)))
    running, done = [], []
    while queue.left:
        while queue.ready:
            running.append(queue.ready.popleft())
            assert all(need.shards in done for need in running[-1].needs)
        ended = running.pop(random.randrange(len(running)))
        done.append(ended.shards)
        queue.finish(ended)
    assert sorted(done) == sorted(one.shards for one in jobs)
