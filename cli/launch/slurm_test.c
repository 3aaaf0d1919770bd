#include "cli/launch/slurm.h"

#include "tests/support/check.h"

TEST(gpus_of_every_type_are_counted) {
    assert_int_equal(yk_slurm_gpus_in("gpu:2(IDX:0-1)\n"), 2);
    assert_int_equal(yk_slurm_gpus_in("gpu:a100:2(IDX:0,3),gpu:v100:0(IDX:),gpu:2080:1(IDX:5)"), 3);
    assert_int_equal(yk_slurm_gpus_in("nic:1(IDX:0),gpu:1g.5gb:12(IDX:0-11),scratch(CNT:50)"), 12);
    assert_int_equal(yk_slurm_gpus_in("gpu:2080(CNT:4)"), 4);
}

TEST(other_resources_are_not_gpus) {
    assert_int_equal(yk_slurm_gpus_in("\n"), 0);
    assert_int_equal(yk_slurm_gpus_in("gpumem(CNT:8000),nic:2(IDX:0,1)"), 0);
}

TEST(a_share_of_a_gpu_is_left_to_slurm) {
    assert_int_equal(yk_slurm_gpus_in("shard:a100:2(1/4,1/4)"), YK_SLURM_UNCOUNTED);
    assert_int_equal(yk_slurm_gpus_in("nic:1(IDX:0),mps:50(IDX:1)"), YK_SLURM_UNCOUNTED);
}

TEST_MAIN(RUN(gpus_of_every_type_are_counted), RUN(other_resources_are_not_gpus),
          RUN(a_share_of_a_gpu_is_left_to_slurm))
