name: tiny
profile: tiny
