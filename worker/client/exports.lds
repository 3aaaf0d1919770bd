{
  global: yk_client_*;
  local: *;
};
