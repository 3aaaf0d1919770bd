{
    global: yk_cuda;
    local: *;
};
