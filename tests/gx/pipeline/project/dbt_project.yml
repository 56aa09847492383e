name: meet
profile: meet
