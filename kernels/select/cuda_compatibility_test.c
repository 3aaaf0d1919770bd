#include "kernels/select/cuda_compatibility.h"

#include <string.h>

#include "tests/support/check.h"

static const yk_gpu k80 = {"Tesla K80", 37}, p100 = {"Tesla P100", 60}, gtx = {"GTX 1080 Ti", 61},
                    v100 = {"Tesla V100", 70}, t4 = {"Tesla T4", 75}, h100 = {"H100", 90},
                    b200 = {"B200", 100}, rtx = {"RTX 5090", 120};

static yk_libraries host;
static yk_gpu_set set;

static int install_everything(void **state) {
    host = (yk_libraries){
        .builds = {{"ours12"}, {"ours13"}},
        .cublas = {{"cublas12"}, {"cublas13"}},
        .cudnn = {{{"broken"}, 0, 0},
                  {{"new12"}, 91900, 12},
                  {{"new13"}, 91900, 13},
                  {{"old12"}, 91002, 12}},
        .cudnn_count = 4,
    };
    return 0;
}

static yk_status choose(const yk_gpu *gpu, int driver) {
    set = (yk_gpu_set){0};
    return yk_gpu_set_add(&set, gpu, driver, &host, test_error);
}

static void expect(const yk_gpu *gpu, int driver, const char *build, const char *cudnn) {
    assert_ok(choose(gpu, driver));
    assert_string_equal(set.libraries.build.text, build);
    assert_string_equal(set.libraries.cublas.text + strlen("cublas"), build + strlen("ours"));
    assert_string_equal(set.libraries.cudnn.text, cudnn);
}

TEST(each_gpu_gets_the_newest_libraries_that_support_it) {
    expect(&h100, 13000, "ours13", "new13");
    expect(&t4, 13010, "ours13", "new13");
    expect(&h100, 12040, "ours12", "new12");
    expect(&v100, 13000, "ours12", "old12");
    expect(&gtx, 12020, "ours12", "old12");
    expect(&p100, 12000, "ours12", "old12");
    host.cublas[1] = (yk_path){""};
    expect(&h100, 13000, "ours12", "new12");
}

TEST(old_gpus_and_drivers_are_named) {
    assert_fails(choose(&k80, 11040), YK_UNSUPPORTED, "Tesla K80 (sm_37) is too old");
    assert_fails(choose(&v100, 11080), YK_UNSUPPORTED, "supports CUDA 11.8");
    host.builds[0] = (yk_path){""};
    assert_fails(choose(&v100, 13000), YK_UNSUPPORTED, "V100 (sm_70) needs Yoke's CUDA 12 build");
    assert_fails(choose(&h100, 12040), YK_UNSUPPORTED, "update the driver to 580");
    host.builds[1] = (yk_path){""};
    assert_fails(choose(&h100, 13000), YK_UNSUPPORTED, "without a toolkit for CUDA 12 or 13");
}

TEST(missing_libraries_are_named) {
    host.cudnn_count = 3;
    assert_fails(choose(&p100, 13000), YK_UNSUPPORTED, "broken does not load; new12 is 9.19 for");
    assert_fails(choose(&p100, 13000), YK_UNSUPPORTED, "pip install 'nvidia-cudnn-cu12<9.11'");
    host.cudnn_count = 0;
    assert_fails(choose(&h100, 13000), YK_UNSUPPORTED, "for CUDA 13, and there is no libcudnn");
    host.cublas[1] = (yk_path){""};
    assert_fails(choose(&h100, 13000), YK_UNSUPPORTED, "for CUDA 12, and there is no libcudnn");
    host.cublas[0] = (yk_path){""};
    assert_fails(choose(&h100, 13000), YK_UNSUPPORTED, "no libcublas.so.13");
}

TEST(blackwell_needs_cuda_13) {
    expect(&b200, 13000, "ours13", "new13");
    assert_fails(choose(&rtx, 12080), YK_UNSUPPORTED, "update the driver to 580");
    host.cublas[1] = (yk_path){""};
    assert_fails(choose(&rtx, 13000), YK_UNSUPPORTED, "no libcublas.so.13");
    host.builds[1] = (yk_path){""};
    assert_fails(choose(&b200, 13000), YK_UNSUPPORTED, "B200 (sm_100) needs Yoke's CUDA 13 build");
}

TEST(one_build_must_suit_the_whole_set) {
    expect(&h100, 13000, "ours13", "new13");
    assert_ok(yk_gpu_set_add(&set, &v100, 13000, &host, test_error));
    assert_fails(yk_gpu_set_add(&set, &rtx, 13000, &host, test_error), YK_UNSUPPORTED,
                 "V100 (sm_70) needs Yoke's CUDA 12 build, and RTX 5090 (sm_120) its CUDA 13");
    assert_ok(yk_gpu_set_add(&set, &t4, 13000, &host, test_error));
    assert_string_equal(set.libraries.cudnn.text, "old12");
}

TEST_MAIN(cmocka_unit_test_setup(blackwell_needs_cuda_13, install_everything),
          cmocka_unit_test_setup(one_build_must_suit_the_whole_set, install_everything),
          cmocka_unit_test_setup(each_gpu_gets_the_newest_libraries_that_support_it,
                                 install_everything),
          cmocka_unit_test_setup(old_gpus_and_drivers_are_named, install_everything),
          cmocka_unit_test_setup(missing_libraries_are_named, install_everything))
